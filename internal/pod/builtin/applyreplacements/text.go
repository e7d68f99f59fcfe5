package applyreplacements

import (
	"bytes"
	"encoding/json"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// descendIntoText follows a path into a string that holds YAML or JSON, as a
// file in a ConfigMap does. The text keeps its format and the order of its keys.
func (w *writer) descendIntoText(n *yaml.Node, path []string) error {
	docs, err := krm.Parse([]byte(n.Value))
	if err != nil || len(docs) != 1 || docs[0].Content[0].Kind == yaml.ScalarNode {
		return errNotIn(path[0], "a list, a mapping, or the text of one")
	}
	doc, before := docs[0], w.written
	if doc.Content[0], err = w.expander.Expand(doc.Content[0]); err != nil {
		return err
	}
	if err := w.descend(doc.Content[0], path); err != nil || w.written == before {
		return err
	}
	if doc.Content[0], err = w.expander.Expand(doc.Content[0]); err != nil {
		return err
	}

	var text []byte
	if json.Valid([]byte(n.Value)) {
		text, err = encodeJSON(doc.Content[0], strings.Contains(strings.TrimSpace(n.Value), "\n"))
	} else {
		text, err = yaml.Marshal(doc)
	}
	if text = bytes.TrimSuffix(text, []byte("\n")); strings.HasSuffix(n.Value, "\n") {
		text = append(text, '\n')
	}
	if err != nil {
		return err
	}
	n.Value = string(text)
	return w.budget.copy(n)
}

func encodeJSON(n *yaml.Node, indent bool) ([]byte, error) {
	var loose, out bytes.Buffer
	if err := krm.WriteJSON(&loose, n, jsonValue); err != nil {
		return nil, err
	}
	if indent {
		err := json.Indent(&out, bytes.TrimSpace(loose.Bytes()), "", "  ")
		return out.Bytes(), err
	}
	err := json.Compact(&out, loose.Bytes())
	return out.Bytes(), err
}

// jsonValue keeps the spelling of numbers, which a Go value would lose.
func jsonValue(scalar *yaml.Node) (value any, err error) {
	switch tag := scalar.ShortTag(); {
	case tag == yaml.NodeTagString || tag == "!!timestamp":
		return scalar.Value, nil
	case json.Valid([]byte(scalar.Value)):
		return json.RawMessage(scalar.Value), nil
	}
	value = scalar.Value
	err = scalar.Decode(&value)
	return value, err
}
