package krm

import (
	"bytes"
	"encoding/json"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// WriteJSON writes a node whose aliases are expanded, and keeps the order of its keys, which a Go value would lose.
// valueOf returns what to encode for a scalar. The spacing is arbitrary, so indent or compact the result.
func WriteJSON(out *bytes.Buffer, n *yaml.Node, valueOf func(scalar *yaml.Node) (any, error)) error {
	if n.Kind == yaml.ScalarNode {
		value, err := valueOf(n)
		if err != nil {
			return err
		}
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	}

	brackets := "[]"
	if IsMapping(n) {
		brackets = "{}"
	}
	out.WriteByte(brackets[0])
	for i, child := range n.Content {
		if isValue := IsMapping(n) && i%2 == 1; isValue {
			out.WriteByte(':')
		} else if i > 0 {
			out.WriteByte(',')
		}
		if IsMapping(n) && i%2 == 0 {
			child = String(child.Value)
		}
		if err := WriteJSON(out, child, valueOf); err != nil {
			return err
		}
	}
	return out.WriteByte(brackets[1])
}
