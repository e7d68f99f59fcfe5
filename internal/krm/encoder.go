package krm

import (
	"bytes"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// A ListEncoder writes a ResourceList one item at a time. It needs a small part
// of the memory that [List.Encode] does, since the YAML encoder holds on to
// hundreds of bytes for each node of a document. The zero value is ready to use.
type ListEncoder struct {
	items []byte
}

// Add appends an item.
func (e *ListEncoder) Add(item *yaml.Node) error {
	text, err := yaml.Marshal(Sequence(item))
	e.items = append(e.items, text...)
	return err
}

// Finish returns the list, with the config and the results if there are any.
func (e *ListEncoder) Finish(config *yaml.Node, results ...Finding) ([]byte, error) {
	frame, err := (&List{Config: config}).Encode(results...)
	if err != nil || len(e.items) == 0 {
		return frame, err
	}
	before, after, _ := bytes.Cut(frame, []byte("items: []\n"))
	return slices.Concat(before, []byte("items:\n"), e.items, after), nil
}
