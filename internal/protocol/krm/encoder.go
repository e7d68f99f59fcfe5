package krm

import (
	"bytes"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// resultsAtOnce is how many results are given to the YAML encoder together.
const resultsAtOnce = 100

// A ListEncoder writes a ResourceList one item at a time, since the YAML encoder
// holds on to hundreds of bytes for each node of a document. The zero value is
// ready to use.
type ListEncoder struct {
	items, results [][]byte
}

// Add appends an item.
func (e *ListEncoder) Add(item *yaml.Node) error {
	text, err := yaml.Marshal(Sequence(item))
	e.items = append(e.items, text)
	return err
}

// Finish returns the list, with the config and the results if there are any.
func (e *ListEncoder) Finish(config *yaml.Node, results ...Finding) ([]byte, error) {
	root := newList(nil)
	if config != nil {
		Set(root, "functionConfig", config)
	}
	frame, err := yaml.Marshal(root)
	if err != nil {
		return nil, err
	}
	parts := [][]byte{frame}
	if len(e.items) > 0 {
		before, after, _ := bytes.Cut(frame, []byte("items: []\n"))
		parts = slices.Concat([][]byte{before, []byte("items:\n")}, e.items, [][]byte{after})
	}
	if err := e.addResults(results); err != nil {
		return nil, err
	}
	if len(e.results) > 0 {
		parts = slices.Concat(parts, [][]byte{[]byte("results:\n")}, e.results)
	}
	return slices.Concat(parts...), nil
}

func (e *ListEncoder) addResults(results []Finding) error {
	for batch := range slices.Chunk(results, resultsAtOnce) {
		entries := Sequence()
		for _, r := range batch {
			entries.Content = append(entries.Content, r.node())
		}
		text, err := yaml.Marshal(entries)
		if err != nil {
			return err
		}
		e.results = append(e.results, text)
	}
	return nil
}
