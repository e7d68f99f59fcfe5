package starlark

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"

	"go.starlark.net/starlark"
	"go.starlark.net/starlarkstruct"
	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// resource returns the node for one of the items that a script leaves.
func (o *origins) resource(v starlark.Value) (*yaml.Node, error) {
	dict, ok := v.(*starlark.Dict)
	if !ok {
		return nil, fmt.Errorf("it has type %s; make it a dict", v.Type())
	}
	return o.merge(dict, cmp.Or(o.of(dict), o.guess(dict)), 0)
}

// merge returns a node that holds v and looks as much as it can like the origin
// of v, or else like old, which is what stood in its place and may be nil. It
// changes no node of the input.
func (o *origins) merge(v starlark.Value, old *yaml.Node, depth int) (*yaml.Node, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	model := cmp.Or(o.of(v), old, new(yaml.Node))
	var (
		n   *yaml.Node
		err error
	)
	switch v := v.(type) {
	case *starlark.Dict:
		n, err = o.mapping(v, model, depth+1)
	case *starlark.List:
		n, err = o.sequence(slices.Collect(v.Elements()), model, depth+1)
	case starlark.Tuple:
		n, err = o.sequence(v, model, depth+1)
	default:
		n, err = scalar(v, model)
	}
	if err != nil {
		return nil, err
	}
	// {} and [] are the only way to write empty, and so say nothing of style.
	if n.Kind == model.Kind && len(model.Content) > 0 && !slices.ContainsFunc(n.Content, krm.IsBlock) {
		n.Style = model.Style & yaml.FlowStyle
	}
	// The comments around a value belong to its place.
	around := cmp.Or(old, model)
	n.HeadComment, n.LineComment, n.FootComment = around.HeadComment, around.LineComment, around.FootComment
	return n, nil
}

// mapping puts the keys that old has first, in its order.
func (o *origins) mapping(dict *starlark.Dict, old *yaml.Node, depth int) (*yaml.Node, error) {
	n := krm.Mapping()
	add := func(key yaml.Node, v starlark.Value, old *yaml.Node) error {
		value, err := o.merge(v, old, depth)
		if err != nil {
			return err
		}
		// The encoder takes the comment on a key's line from the key only if a block follows.
		if comment := cmp.Or(value.LineComment, key.LineComment); krm.IsBlock(value) {
			key.LineComment, value.LineComment = comment, ""
		} else {
			key.LineComment, value.LineComment = "", comment
		}
		n.Content = append(n.Content, &key, value)
		return nil
	}

	rest := starlark.NewDict(dict.Len())
	for key, v := range dict.Entries() {
		_ = rest.SetKey(key, v) // it is a key already
	}
	for i := 0; krm.IsMapping(old) && i < len(old.Content); i += 2 {
		key, err := decodeScalar(old.Content[i])
		if err != nil {
			return nil, err
		}
		if v, found, _ := rest.Delete(key); found {
			if err := add(*old.Content[i], v, old.Content[i+1]); err != nil {
				return nil, err
			}
		}
	}
	keys, err := sortKeys(rest.Keys())
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		name, err := newScalar(key)
		if err != nil {
			return nil, err
		}
		v, _, _ := rest.Get(key)
		if err := add(*name, v, nil); err != nil {
			return nil, err
		}
	}
	return n, nil
}

// sortKeys gives the order in which the YAML library writes a Go map, as the
// real function's output has it.
func sortKeys(keys []starlark.Value) ([]starlark.Value, error) {
	isWord := func(v starlark.Value) bool {
		s, ok := v.(starlark.String)
		return ok && !strings.ContainsFunc(string(s), func(c rune) bool { return c|' ' < 'a' || c|' ' > 'z' })
	}
	if len(keys) < 2 || !slices.ContainsFunc(keys, func(v starlark.Value) bool { return !isWord(v) }) {
		slices.SortFunc(keys, func(a, b starlark.Value) int { return cmp.Compare(a.(starlark.String), b.(starlark.String)) })
		return keys, nil
	}

	// Digits and punctuation have rules that only the library knows.
	positions := make(map[any]int, len(keys))
	for i, key := range keys {
		k, err := scalarToGo(key)
		if err != nil {
			return nil, err
		}
		positions[k] = i
	}
	var n yaml.Node
	if err := n.Encode(positions); err != nil {
		return nil, err
	}
	return convert(slices.Collect(slices.Chunk(n.Content, 2)), func(pair []*yaml.Node) (starlark.Value, error) {
		i, err := strconv.Atoi(pair[1].Value)
		return keys[i], err
	})
}

func (o *origins) sequence(elements []starlark.Value, old *yaml.Node, depth int) (*yaml.Node, error) {
	n := krm.Sequence(o.counterparts(elements, krm.Elements(old))...)
	for i, v := range elements {
		element, err := o.merge(v, n.Content[i], depth)
		if err != nil {
			return nil, err
		}
		if krm.IsBlock(element) && element.LineComment != "" {
			// A block has no line of its own to hold the comment.
			element.HeadComment, element.LineComment = strings.TrimSpace(element.HeadComment+"\n"+element.LineComment), ""
		}
		n.Content[i] = element
	}
	return n, nil
}

// counterparts returns the old node of each element, or nil. It goes by origin,
// then by value or name, and then, if the list is as long as it was, by position.
func (o *origins) counterparts(elements []starlark.Value, old []*yaml.Node) []*yaml.Node {
	found := make([]*yaml.Node, len(elements))
	taken := make(map[*yaml.Node]bool)
	for i, v := range elements {
		found[i] = o.of(v)
		taken[found[i]] = true
	}
	free := make(map[string][]*yaml.Node)
	for _, n := range old {
		if name := cmp.Or(krm.Get(n, "name"), n); !taken[n] && name.Kind == yaml.ScalarNode {
			if v, err := decodeScalar(name); err == nil {
				free[v.String()] = append(free[v.String()], n)
			}
		}
	}
	for i, v := range elements {
		if name := field(v, "name"); name != nil {
			v = name
		}
		if _, err := scalarToGo(v); err != nil || found[i] != nil || len(free) == 0 {
			continue
		}
		if alike := free[v.String()]; len(alike) > 0 {
			found[i], free[v.String()] = alike[0], alike[1:]
			taken[found[i]] = true
		}
	}
	for i := range elements {
		if found[i] == nil && len(old) == len(elements) && !taken[old[i]] {
			found[i] = old[i]
		}
	}
	return found
}

// scalar keeps the spelling of a value that is as it was, and the quotes of one that is not.
func scalar(v starlark.Value, old *yaml.Node) (*yaml.Node, error) {
	if old.Kind != yaml.ScalarNode {
		return newScalar(v)
	}
	if was, err := decodeScalar(old); err == nil && was.Type() == v.Type() {
		if same, _ := starlark.Equal(was, v); same {
			return new(*old), nil
		}
	}
	n, err := newScalar(v)
	if err == nil && n.Tag == yaml.NodeTagString && old.Tag == n.Tag && !strings.Contains(n.Value, "\n") {
		n.Style = cmp.Or(old.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle), n.Style)
	}
	return n, err
}

func newScalar(v starlark.Value) (*yaml.Node, error) {
	value, err := scalarToGo(v)
	if err != nil {
		return nil, err
	}
	switch value := value.(type) {
	case string:
		if utf8.ValidString(value) {
			return krm.String(value), nil
		}
	case bool, int64:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(value)}, nil
	}
	n := new(yaml.Node)
	return n, n.Encode(value)
}

// origins knows which node of the input a script's value was made from. A
// wrong answer can misplace a comment, but never changes data.
type origins struct {
	// nodes has the dicts and lists that the script was given.
	nodes map[starlark.Value]*yaml.Node
	// resources has each resource under three keys: its krm.Ref, its place, and the address of its key "kind".
	resources map[any]*yaml.Node
}

// A place is where an orchestrator read a resource from.
type place struct{ kind, path, index string }

func newOrigins(items []*yaml.Node) *origins {
	o := &origins{nodes: make(map[starlark.Value]*yaml.Node), resources: make(map[any]*yaml.Node)}
	for _, item := range items {
		ref := krm.RefOf(item)
		o.resources[ref] = item
		if at := placeOf(ref.Kind, func(key string) string { return krm.Annotation(item, key) }); at.path != "" {
			o.resources[at] = item
		}
		for i := 0; i < len(item.Content); i += 2 {
			if key := item.Content[i].Value; key == "kind" {
				o.resources[address(key)] = item
			}
		}
	}
	return o
}

func placeOf(kind string, annotation func(key string) string) place {
	return place{
		kind:  kind,
		path:  cmp.Or(annotation(kioutil.PathAnnotation), annotation(krm.LegacyPathAnnotation)),
		index: cmp.Or(annotation(kioutil.IndexAnnotation), annotation(krm.LegacyIndexAnnotation)),
	}
}

// address returns where the bytes of a string are, which tells equal strings apart. However a script copies a dict, the
// copy's keys share their bytes with the original's. The keys of a dict that is written anew do not.
func address(s string) *byte {
	return unsafe.StringData(s) //nolint:gosec // It is only compared.
}

// of returns the node that v is, or is known to be a copy of, or nil.
func (o *origins) of(v starlark.Value) *yaml.Node {
	switch v := v.(type) {
	case *starlark.List:
		return o.nodes[v]
	case *starlark.Dict:
		if n := o.nodes[v]; n != nil {
			return n
		}
		for key := range v.Entries() {
			if s, _ := key.(starlark.String); s == "kind" {
				return o.resources[address(string(s))]
			}
		}
	}
	return nil
}

// guess returns the resource with the same name or place as v, or nil.
func (o *origins) guess(v *starlark.Dict) *yaml.Node {
	ref := krm.Ref{
		APIVersion: text(v, "apiVersion"), Kind: text(v, "kind"),
		Namespace: text(v, "metadata", "namespace"), Name: text(v, "metadata", "name"),
	}
	at := placeOf(ref.Kind, func(key string) string { return text(v, "metadata", "annotations", key) })
	return cmp.Or(o.resources[ref], o.resources[at])
}

// follow returns a module like codec, in which decoding the text that was last
// encoded gives a value of the same origin. That is the usual deep copy.
func (o *origins) follow(codec *starlarkstruct.Module, encode, decode string) *starlarkstruct.Module {
	var (
		encoded starlark.String
		origin  *yaml.Node
	)
	members := maps.Clone(codec.Members)
	after := func(name string, note func(arg, result starlark.Value)) {
		inner := members[name].(*starlark.Builtin)
		members[name] = starlark.NewBuiltin(inner.Name(),
			func(thread *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
				result, err := inner.CallInternal(thread, args, kwargs)
				if err == nil && len(args) > 0 {
					note(args[0], result)
				}
				return result, err
			})
	}
	after(encode, func(arg, result starlark.Value) {
		encoded, origin = result.(starlark.String), o.of(arg)
	})
	after(decode, func(arg, result starlark.Value) {
		if s, _ := arg.(starlark.String); origin != nil && s == encoded {
			o.nodes[result] = origin
		}
	})
	return &starlarkstruct.Module{Name: codec.Name, Members: members}
}
