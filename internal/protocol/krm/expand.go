package krm

import (
	"fmt"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

const (
	// aliasBudget is roughly how many bytes of memory aliases may add to one
	// input. It allows some 200,000 values, far more than anyone writes.
	aliasBudget = 32 << 20
	nodeCost    = 160
	// maxDepth stops an alias that refers to its own parent.
	maxDepth = 1000
)

// An Expander replaces aliases and merge keys with what they stand for, so
// that a change to one field cannot show up in another. Its budget covers all
// its calls: use one for each input. The zero value is ready to use.
type Expander struct {
	spent int
	// inPlace copies only what aliases stand for, and changes the rest where it is.
	inPlace bool
}

// Expand returns a copy of n that has no anchors, aliases or merge keys, and
// in which every mapping has distinct scalar keys.
func (e *Expander) Expand(n *yaml.Node) (*yaml.Node, error) {
	return e.expand(n, nil, 0, false)
}

// expand does the work of Expand. via is the outermost alias that led to it, if any.
// With flow, something around n is in flow style, and so n will be written in it.
func (e *Expander) expand(n, via *yaml.Node, depth int, flow bool) (*yaml.Node, error) {
	if depth > maxDepth {
		return nil, &SyntaxError{n.Line, "values are nested too deeply", "remove any alias that refers to its own parent"}
	}
	if n.Kind == yaml.AliasNode {
		if via == nil {
			via = n
		}
		return e.expand(n.Alias, via, depth, flow)
	}

	out := n
	if via != nil || !e.inPlace {
		out = new(*n)
		out.Content = slices.Clone(n.Content)
	}
	out.Anchor, out.Style = "", SafeStyle(n)
	if via != nil {
		// The comments belong where the anchor is.
		out.HeadComment, out.LineComment, out.FootComment = "", "", ""
		if e.spent += nodeCost + len(n.Value) + 2*depth; e.spent > aliasBudget {
			return nil, &SyntaxError{via.Line, "aliases expand to too much data", "use fewer nested aliases"}
		}
	}
	flow = flow || n.Style&yaml.FlowStyle != 0
	for i, child := range n.Content {
		child, err := e.expand(child, via, depth+1, flow)
		if err != nil {
			return nil, err
		}
		if (flow || IsMapping(n) && i%2 == 0) && IsNull(child) && child.Value == "" {
			// In flow style, or as a key, the encoder would write an empty null as a string.
			child.Value = "null"
		}
		out.Content[i] = child
	}
	if IsMapping(n) {
		if err := flatten(out); err != nil {
			return nil, err
		}
	}
	return out, nil
}

// flatten checks the keys of m and replaces its merge key with the fields
// that it brings in. The values of m are already expanded.
func flatten(m *yaml.Node) error {
	seen := make(map[string]bool, len(m.Content)/2)
	merges := false
	for i := 0; i < len(m.Content); i += 2 {
		key := m.Content[i]
		switch {
		case key.Kind != yaml.ScalarNode:
			return &SyntaxError{key.Line, "a key is not a plain value", "quote or fill in any {{ template }}"}
		case key.Tag == yaml.MergeTag:
			merges = true
		case seen[key.Value]:
			return &SyntaxError{key.Line, fmt.Sprintf("key %q appears twice", key.Value), "remove one, or put --- between resources"}
		default:
			seen[key.Value] = true
		}
	}
	if !merges {
		return nil
	}

	var fields []*yaml.Node
	for i := 0; i < len(m.Content); i += 2 {
		key, value := m.Content[i], m.Content[i+1]
		if key.Tag != yaml.MergeTag {
			fields = append(fields, key, value)
			continue
		}
		for _, source := range MergeSources(value) {
			if !IsMapping(source) {
				return &SyntaxError{key.Line, "<< merges something that is not a mapping", "point it at a mapping's anchor"}
			}
			for j := 0; j < len(source.Content); j += 2 {
				if name := source.Content[j].Value; !seen[name] {
					seen[name] = true
					fields = append(fields, source.Content[j:j+2]...)
				}
			}
		}
	}
	m.Content = fields
	return nil
}

// MergeSources returns what the value of a merge key names, strongest first.
func MergeSources(value *yaml.Node) []*yaml.Node {
	if value.Kind == yaml.SequenceNode {
		return value.Content
	}
	return []*yaml.Node{value}
}
