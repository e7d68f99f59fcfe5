package krm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// Get returns the node at a path of keys below n, or nil if there is none. It
// follows aliases, and accepts a nil node and nodes of the wrong kind.
func Get(n *yaml.Node, path ...string) *yaml.Node {
	n = resolve(n)
	for _, key := range path {
		n = resolve(Child(n, key))
	}
	return n
}

// Child returns the value of a key in a mapping, or nil. Unlike [Get], it follows no alias.
func Child(m *yaml.Node, key string) *yaml.Node {
	if i := keyIndex(m, key); i >= 0 {
		return m.Content[i+1]
	}
	return nil
}

// Value returns the text of the scalar at a path of keys below n, or "" if it
// is missing, null or not a scalar.
func Value(n *yaml.Node, path ...string) string {
	n = Get(n, path...)
	if IsNull(n) || n.Kind != yaml.ScalarNode {
		return ""
	}
	return n.Value
}

// Elements returns the elements of n if it is a sequence.
func Elements(n *yaml.Node) []*yaml.Node {
	if n == nil || n.Kind != yaml.SequenceNode {
		return nil
	}
	return n.Content
}

// IsNull reports whether n is missing or null.
func IsNull(n *yaml.Node) bool {
	return n == nil || n.Kind == yaml.ScalarNode && n.ShortTag() == yaml.NodeTagNull
}

// IsMapping reports whether n is a mapping.
func IsMapping(n *yaml.Node) bool {
	return n != nil && n.Kind == yaml.MappingNode
}

// IsBlock reports whether n is a mapping or a list that is written as indented lines, and not between brackets.
func IsBlock(n *yaml.Node) bool {
	return len(n.Content) > 0 && n.Style&yaml.FlowStyle == 0
}

// Set gives key a value in the mapping m. A new key goes last.
func Set(m *yaml.Node, key string, value *yaml.Node) {
	if i := keyIndex(m, key); i >= 0 {
		m.Content[i+1] = value
		return
	}
	m.Content = append(m.Content, String(key), value)
}

// Delete removes key from m, if m is a mapping that has it.
func Delete(m *yaml.Node, key string) {
	if i := keyIndex(m, key); i >= 0 {
		m.Content = slices.Delete(m.Content, i, i+2)
	}
}

// Mapping returns a mapping of alternating keys and values.
func Mapping(content ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Tag: yaml.NodeTagMap, Content: content}
}

// Sequence returns a sequence of the elements.
func Sequence(elements ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Tag: yaml.NodeTagSeq, Content: elements}
}

// yaml11Only matches the strings that need quotes only in YAML 1.1, which has more booleans and base-60 numbers.
// Kubernetes reads YAML 1.1, but the encoder quotes only what YAML 1.2 would take for another type.
var yaml11Only = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|=|<<|[-+]?\d[\d_]*(:[0-5]?\d)+(\.[\d_]*)?)$`)

// String returns a scalar that every YAML parser reads as the string s.
func String(s string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagString, Value: s}
	if yaml11Only.MatchString(s) {
		n.Style = yaml.DoubleQuotedStyle
	}
	n.Style = SafeStyle(n)
	return n
}

// SafeStyle returns the style of n, or the nearest one if the encoder would
// alter the value in that style. The encoder mishandles block scalars that start with
// white space or end in an empty line, and folded ones with indented lines.
func SafeStyle(n *yaml.Node) yaml.Style {
	v := n.Value
	switch {
	case !strings.Contains(v, "\n"):
		return n.Style
	case strings.ContainsAny(v[:1], " \t\n") || strings.HasSuffix(v, "\n\n") || strings.ContainsAny(v, "\u2028\u2029"):
		return yaml.DoubleQuotedStyle
	case n.Style&yaml.FoldedStyle != 0 && (strings.Contains(v, "\n ") || strings.Contains(v, "\n\t")):
		return yaml.LiteralStyle
	}
	return n.Style
}

// resolve returns the node that an alias stands for, and any other node as it is.
func resolve(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func keyIndex(m *yaml.Node, key string) int {
	if !IsMapping(m) {
		return -1
	}
	for i := 0; i+1 < len(m.Content); i += 2 {
		if m.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// The annotations that came before kioutil's internal ones. Many functions
// still know only these.
const (
	LegacyPathAnnotation  = "config.kubernetes.io/path"
	LegacyIndexAnnotation = "config.kubernetes.io/index"
)

// A Ref identifies a resource.
type Ref struct {
	APIVersion, Kind, Namespace, Name string
}

// RefOf returns the identity of a resource.
func RefOf(resource *yaml.Node) Ref {
	return Ref{
		APIVersion: Value(resource, "apiVersion"),
		Kind:       Value(resource, "kind"),
		Namespace:  Value(resource, "metadata", "namespace"),
		Name:       Value(resource, "metadata", "name"),
	}
}

// Group returns the API group, which is empty for the core group.
func (r Ref) Group() string {
	if group, _, ok := strings.Cut(r.APIVersion, "/"); ok {
		return group
	}
	return ""
}

// String returns a reference such as "apps/v1/Deployment ns/name".
func (r Ref) String() string {
	return join(" ", join("/", r.APIVersion, r.Kind), join("/", r.Namespace, r.Name))
}

// IsResource reports whether n has an apiVersion and a kind.
func IsResource(n *yaml.Node) bool {
	return Value(n, "apiVersion") != "" && Value(n, "kind") != ""
}

// Annotation returns an annotation of a resource, or "" if it is not set.
func Annotation(resource *yaml.Node, key string) string {
	return Value(resource, "metadata", "annotations", key)
}

// SetAnnotation gives a resource an annotation.
func SetAnnotation(resource *yaml.Node, key, value string) {
	for _, field := range []string{"metadata", "annotations"} {
		if !IsMapping(Get(resource, field)) {
			Set(resource, field, Mapping())
		}
		resource = Get(resource, field)
	}
	Set(resource, key, String(value))
}

// PathOf returns the file that the annotations of a resource place it in.
func PathOf(resource *yaml.Node) string {
	return cmp.Or(Annotation(resource, kioutil.PathAnnotation), Annotation(resource, LegacyPathAnnotation))
}

// join joins the parts that are not empty.
func join(sep string, parts ...string) string {
	kept := parts[:0]
	for _, part := range parts {
		if part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, sep)
}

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
