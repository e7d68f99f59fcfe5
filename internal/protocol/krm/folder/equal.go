package folder

import (
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// equal reports whether two expanded nodes hold the same data, whatever their
// style, comments and field order.
func equal(a, b *yaml.Node) bool {
	if a == nil || b == nil || a.Kind != b.Kind || len(a.Content) != len(b.Content) {
		return false
	}
	switch a.Kind {
	case yaml.SequenceNode:
		return slices.EqualFunc(a.Content, b.Content, equal)
	case yaml.MappingNode:
		others := valuesByKey(b)
		for key, value := range fields(a) {
			if !equal(value, others[key.Value]) {
				return false
			}
		}
		return true
	default:
		return a.Value == b.Value && a.ShortTag() == b.ShortTag() || meaning(a) == meaning(b)
	}
}

var yaml11Booleans = map[string]bool{"y": true, "yes": true, "on": true, "n": false, "no": false, "off": false}

// meaning returns a scalar as Kubernetes reads it, so that a function that
// goes through JSON does not seem to change 0644 by returning 420.
func meaning(n *yaml.Node) string {
	switch tag := n.ShortTag(); tag {
	case yaml.NodeTagNull, yaml.NodeTagBool, yaml.NodeTagInt, yaml.NodeTagFloat:
		var v any
		if err := n.Decode(&v); err != nil {
			return tag + " " + n.Value
		}
		if f, ok := v.(float64); ok && f == math.Trunc(f) {
			return strconv.FormatFloat(f, 'f', 0, 64)
		}
		return fmt.Sprint(v)
	}
	if b, ok := yaml11Booleans[strings.ToLower(n.Value)]; ok && n.Style == 0 {
		return strconv.FormatBool(b)
	}
	return `"` + n.Value
}

// isString reports whether Kubernetes reads the scalar n as a string.
func isString(n *yaml.Node) bool {
	return strings.HasPrefix(meaning(n), `"`)
}

// fields yields the keys and values of a mapping.
func fields(m *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for i := 0; i+1 < len(m.Content); i += 2 {
			if !yield(m.Content[i], m.Content[i+1]) {
				return
			}
		}
	}
}

func valuesByKey(m *yaml.Node) map[string]*yaml.Node {
	values := make(map[string]*yaml.Node, len(m.Content)/2)
	for key, value := range fields(m) {
		values[key.Value] = value
	}
	return values
}
