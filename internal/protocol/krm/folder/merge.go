package folder

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// A merger makes a copy of the user's tree that holds the data that a function returned. Wherever it can, it keeps
// the user's order, styles and aliases. It deals with no comments, but records which entry became which.
type merger struct {
	// merged maps the node of each entry, in the user's tree or the function's, to its node in the result, if it has one.
	merged map[*yaml.Node]*yaml.Node
	// wanted maps the node of each of the user's entries that the function kept to what the function returned for it.
	wanted map[*yaml.Node]counterpart
	// commented is the field of that name in [returned]. A value that has comments of its own cannot stay an alias.
	commented map[*yaml.Node]bool
	// anchors has the new value of each anchored node that is already in the result. An alias may refer only to those.
	anchors map[*yaml.Node]*yaml.Node
}

// A counterpart is the function's version of an entry.
type counterpart struct {
	node, value *yaml.Node
	shifted     bool // it is an element at another index
}

func newMerger(commented map[*yaml.Node]bool) *merger {
	return &merger{
		merged: make(map[*yaml.Node]*yaml.Node), wanted: make(map[*yaml.Node]counterpart),
		commented: commented, anchors: make(map[*yaml.Node]*yaml.Node),
	}
}

// entry merges the root of a document, or an element of a list. want is expanded, and old is nil if it is new.
func (m *merger) entry(old, want *yaml.Node) *yaml.Node {
	if old == nil {
		return m.add(want)
	}
	out := m.node(old, want)
	m.merged[old], m.merged[want], m.wanted[old] = out, out, counterpart{node: want, value: want}
	return out
}

// add returns a copy of a node that only the function has.
func (m *merger) add(want *yaml.Node) *yaml.Node {
	out := *want
	out.Content = nil
	for _, child := range want.Content {
		out.Content = append(out.Content, m.add(child))
	}
	m.merged[want] = &out
	return &out
}

// node returns a node that holds the data of want, and looks as much like old as it can.
func (m *merger) node(old, want *yaml.Node) *yaml.Node {
	out := *old
	switch {
	case old.Kind == yaml.AliasNode && equal(m.anchors[old.Alias], want) && !m.hasCommentsInside(want):
	case old.Kind != want.Kind:
		out = *m.add(want)
	case old.Kind == yaml.MappingNode:
		out.Content = m.mapping(old, want)
	case old.Kind == yaml.SequenceNode:
		out.Content = m.sequence(old, want)
	case !equal(old, want):
		out = *want
		if isString(old) && isString(want) && strings.Contains(old.Value, "\n") == strings.Contains(want.Value, "\n") {
			out.Style = cmp.Or(old.Style, want.Style)
		}
	}
	if len(old.Content) == 0 && len(out.Content) > 0 {
		out.Style &^= yaml.FlowStyle // {} and [] are the only way to write empty
	}
	if krm.IsNull(&out) && out.Value == "" {
		out.Value = "null" // in flow style, the encoder would write an empty null as a string
	}
	out.Style, out.Anchor = krm.SafeStyle(&out), old.Anchor
	if old.Anchor != "" {
		m.anchors[old] = want
	}
	return &out
}

// hasCommentsInside reports whether the function returned a comment on any entry below want.
func (m *merger) hasCommentsInside(want *yaml.Node) bool {
	return slices.ContainsFunc(want.Content, func(n *yaml.Node) bool { return m.commented[n] })
}

// mapping returns the merged keys and values. The user's keys keep their order, and new ones go last.
func (m *merger) mapping(old, want *yaml.Node) []*yaml.Node {
	pending := make(map[string]counterpart, len(want.Content)/2)
	for key, value := range fields(want) {
		pending[key.Value] = counterpart{node: key, value: value}
	}

	var content []*yaml.Node
	var inherited map[string]*yaml.Node
	for key, value := range fields(old) {
		if key.Tag == yaml.MergeTag {
			if inherited = m.inherit(value, want); inherited != nil {
				untagged := m.add(key)
				untagged.Tag = "" // or the encoder spells it out
				content = append(content, untagged, m.add(value))
			}
			continue
		}
		f, ok := pending[key.Value]
		if !ok {
			continue
		}
		delete(pending, key.Value)
		// JSON turns the key 80 into "80", which is no reason to respell it.
		sameKey := *f.node
		sameKey.Tag = key.Tag
		k := m.node(key, &sameKey)
		m.merged[key], m.merged[f.node], m.wanted[key] = k, k, f
		content = append(content, k, m.node(value, f.value))
	}
	for key, value := range fields(want) {
		if _, ok := pending[key.Value]; ok && (m.commented[key] || !equal(inherited[key.Value], value)) {
			content = append(content, m.add(key), m.add(value))
		}
	}
	return content
}

// inherit returns the fields that a merge key with the given value brings in
// now, or nil if it has to go because want lacks one of them.
func (m *merger) inherit(value, want *yaml.Node) map[string]*yaml.Node {
	wanted := valuesByKey(want)
	inherited := make(map[string]*yaml.Node)
	for _, alias := range slices.Backward(krm.MergeSources(value)) {
		source := m.anchors[alias.Alias]
		if !krm.IsMapping(source) {
			return nil
		}
		for key, value := range fields(source) {
			if wanted[key.Value] == nil {
				return nil
			}
			inherited[key.Value] = value
		}
	}
	return inherited
}

// sequence returns the merged elements in the order of want, since the order of a list is part of its data.
func (m *merger) sequence(old, want *yaml.Node) []*yaml.Node {
	content := make([]*yaml.Node, len(want.Content))
	for i, j := range pairElements(old.Content, want.Content) {
		element := want.Content[i]
		if j < 0 {
			content[i] = m.add(element)
			continue
		}
		content[i] = m.entry(old.Content[j], element)
		m.wanted[old.Content[j]] = counterpart{node: element, value: element, shifted: i != j}
	}
	return content
}

// pairElements returns, for each element of want, the index of the element of old that it was, or -1.
func pairElements(old, want []*yaml.Node) []int {
	nameOf := func(n *yaml.Node) any {
		if name := krm.Value(n, "name"); name != "" {
			return name
		}
		return nil
	}
	keys := []func(*yaml.Node) any{func(n *yaml.Node) any { return fingerprint(n) }, nameOf}

	// Failing that, a field identifies an element if exactly one element of each list has its value, as with a port.
	counts := make(map[uint64][2]int)
	for side, list := range [][]*yaml.Node{old, want} {
		for _, element := range list {
			for _, part := range entryFingerprints(element) {
				count := counts[part]
				count[side]++
				counts[part] = count
			}
		}
	}
	keys = append(keys, func(n *yaml.Node) any {
		shared := slices.DeleteFunc(entryFingerprints(n), func(part uint64) bool { return counts[part] != [2]int{1, 1} })
		if len(shared) > 0 {
			return slices.Min(shared)
		}
		return nil
	})
	counterparts := pair(old, want, keys...)

	// An element that is still unpaired was changed in place, if it follows the same element as before or has the same index.
	taken := make(map[int]bool)
	for _, j := range counterparts {
		taken[j] = true
	}
	for _, guess := range []func(i int) int{
		func(i int) int {
			if i == 0 || counterparts[i-1] < 0 {
				return i
			}
			return counterparts[i-1] + 1
		},
		func(i int) int { return i },
	} {
		for i := range want {
			if j := guess(i); counterparts[i] < 0 && j < len(old) && !taken[j] {
				counterparts[i], taken[j] = j, true
			}
		}
	}
	return counterparts
}

// entryFingerprints returns a fingerprint of each entry directly in n. For a scalar such as "--level=3" or "nginx:1.27", it
// returns that of the part before the separator.
func entryFingerprints(n *yaml.Node) []uint64 {
	n = krm.Get(n)
	if i := strings.IndexAny(n.Value, "=:"); i > 0 {
		return []uint64{hash(n.Value[:i])}
	}
	var sums []uint64
	for node, value := range children(n) {
		sums = append(sums, fingerprint(node)^fingerprint(value)<<1)
	}
	return sums
}

// hash is the same in every process, so that the same output always gives the same files.
func hash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.LittleEndian.Uint64(sum[:])
}

// fingerprint sums up the scalars in n, in any order. A collision costs no
// more than a misplaced comment.
func fingerprint(n *yaml.Node) uint64 {
	if n = krm.Get(n); n.Kind == yaml.ScalarNode {
		return hash(strings.TrimPrefix(canonicalScalar(n), `"`))
	}
	sum := uint64(n.Kind)
	for _, child := range n.Content {
		sum += fingerprint(child)
	}
	return sum
}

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
		return a.Value == b.Value && a.ShortTag() == b.ShortTag() || canonicalScalar(a) == canonicalScalar(b)
	}
}

var yaml11Booleans = map[string]bool{"y": true, "yes": true, "on": true, "n": false, "no": false, "off": false}

// canonicalScalar returns a scalar as Kubernetes reads it, so that a function that
// goes through JSON does not seem to change 0644 by returning 420.
func canonicalScalar(n *yaml.Node) string {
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
	return strings.HasPrefix(canonicalScalar(n), `"`)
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
