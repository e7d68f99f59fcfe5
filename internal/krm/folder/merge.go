package folder

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/krm"
)

// merge returns a copy of the document tree that holds the data of want, an
// expanded node. Wherever it can, it keeps the order, comments, styles and
// aliases of tree. Nodes that come from tree keep their line and column; the
// others have none.
func merge(tree, want *yaml.Node) *yaml.Node {
	m := merger{comments: commentsIn(tree), anchors: make(map[*yaml.Node]*yaml.Node)}
	out := *tree
	out.Content = []*yaml.Node{m.node(tree.Content[0], want)}
	return &out
}

type merger struct {
	comments commentSet
	// anchors has the new value of each anchored node that is already in the
	// result, and so of those that an alias may refer to.
	anchors map[*yaml.Node]*yaml.Node
}

func (m *merger) node(old, want *yaml.Node) *yaml.Node {
	out := *old
	switch {
	case old.Kind == yaml.AliasNode && equal(m.anchors[old.Alias], want):
	case old.Kind != want.Kind:
		out = *detach(want)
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
		out.Value = "null" // which, unlike nothing, survives in flow style
	}
	out.Style = krm.SafeStyle(&out)
	out.Line, out.Column, out.Anchor = old.Line, old.Column, old.Anchor
	out.HeadComment = m.comments.pick(old.HeadComment, want.HeadComment)
	out.LineComment = m.comments.pick(old.LineComment, want.LineComment)
	out.FootComment = m.comments.pick(old.FootComment, want.FootComment)
	if old.Anchor != "" {
		m.anchors[old] = want
	}
	return &out
}

func (m *merger) mapping(old, want *yaml.Node) []*yaml.Node {
	type field struct{ key, value *yaml.Node }
	pending := make(map[string]field, len(want.Content)/2)
	for key, value := range fields(want) {
		pending[key.Value] = field{key, value}
	}

	var content []*yaml.Node
	var inherited map[string]*yaml.Node
	for key, value := range fields(old) {
		if key.Tag == yaml.MergeTag {
			if inherited = m.inherit(value, want); inherited != nil {
				untagged := *key
				untagged.Tag = "" // or the encoder spells it out
				content = append(content, &untagged, value)
			}
			continue
		}
		f, ok := pending[key.Value]
		if !ok {
			continue
		}
		delete(pending, key.Value)
		// JSON turns the key 80 into "80", which is no reason to respell it.
		sameKey := *f.key
		sameKey.Tag = key.Tag
		k, v := m.node(key, &sameKey), m.node(value, f.value)
		// The encoder looks for the comment on a key's line in the key if a
		// block follows, and otherwise in the value.
		if comment := cmp.Or(v.LineComment, k.LineComment); isBlock(v) {
			k.LineComment, v.LineComment = comment, ""
		} else {
			k.LineComment, v.LineComment = "", comment
		}
		content = append(content, k, v)
	}
	for key, value := range fields(want) {
		if _, ok := pending[key.Value]; ok && !equal(inherited[key.Value], value) {
			content = append(content, detach(key), detach(value))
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

// sequence follows the order of want, since order is data here.
func (m *merger) sequence(old, want *yaml.Node) []*yaml.Node {
	position := make(map[*yaml.Node]int)
	for _, list := range []*yaml.Node{old, want} {
		for i, element := range list.Content {
			position[element] = i
		}
	}
	counterparts := pair(old.Content, want.Content,
		func(n *yaml.Node) any { return fingerprint(n) },
		func(n *yaml.Node) any {
			if name := krm.Value(n, "name"); name != "" {
				return name
			}
			return nil
		},
		func(n *yaml.Node) any { return position[n] },
	)
	content := make([]*yaml.Node, len(want.Content))
	for i, element := range want.Content {
		j := counterparts[i]
		if j < 0 {
			content[i] = detach(element)
			continue
		}
		merged := m.node(old.Content[j], element)
		if isBlock(merged) && merged.LineComment != "" {
			// A block has no line of its own to hold the comment.
			merged.HeadComment = strings.TrimSpace(merged.HeadComment + "\n" + merged.LineComment)
			merged.LineComment = ""
		}
		content[i] = merged
	}
	return content
}

var fingerprintSeed = maphash.MakeSeed()

// fingerprint sums up the scalars in n, in any order. A collision costs no
// more than a misplaced comment.
func fingerprint(n *yaml.Node) uint64 {
	n = krm.Get(n)
	sum := maphash.String(fingerprintSeed, n.Value)
	for _, child := range n.Content {
		sum += fingerprint(child)
	}
	return sum
}

// detach returns a copy of n without its position in the function's output.
func detach(n *yaml.Node) *yaml.Node {
	out := *n
	out.Line, out.Column, out.Content = 0, 0, nil
	for _, child := range n.Content {
		out.Content = append(out.Content, detach(child))
	}
	return &out
}

// isBlock reports whether n is written as indented lines of entries.
func isBlock(n *yaml.Node) bool {
	return len(n.Content) > 0 && n.Style&yaml.FlowStyle == 0
}
