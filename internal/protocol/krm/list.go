// Package krm parses, checks and encodes the ResourceList that a KRM function takes on standard input and gives on
// standard output. It does not run functions, and leaves packages on disk to the package folder.
//
// Resources are kept as YAML nodes, never as Go maps, so that comments, field order and the spelling of values survive a
// call. All input is untrusted: aliases are expanded within a budget, and every error is a single line.
package krm

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

const (
	listKind             = "ResourceList"
	listAPIVersion       = "config.kubernetes.io/v1"
	legacyListAPIVersion = "config.kubernetes.io/v1alpha1"
)

// A List is the content of a ResourceList.
type List struct {
	Items  []*yaml.Node // all mappings; nil if there is no list, not even an empty one
	Config *yaml.Node   // nil if there is no functionConfig

	// IsDisposable lets a function change the items in place, which saves a copy of each. A function that fails may leave
	// them half changed, so whoever sets this must parse the input again after a failure.
	IsDisposable bool

	grown, maxGrowth int
}

// LimitGrowth makes [List.Grow] fail once more than this many bytes are added.
func (l *List) LimitGrowth(bytes int) { l.maxGrowth = bytes }

// Grow notes that a function is about to add about this many bytes of memory to the list. A function that can add
// much more than its input has must call it, and stop at an error.
func (l *List) Grow(bytes int) error {
	if l.grown += bytes; l.maxGrowth > 0 && l.grown > l.maxGrowth {
		return errors.New("the resources have grown past the limit of this call")
	}
	return nil
}

// ParseList reads exactly one ResourceList and expands its aliases.
func ParseList(data []byte) (*List, error) {
	root, err := parseList(data)
	if err != nil {
		return nil, err
	}
	if root, err = (&Expander{inPlace: true}).Expand(root); err != nil {
		return nil, err
	}
	return listOf(root)
}

// ParseListAsWritten is [ParseList], except that it keeps anchors, aliases and
// merge keys. It has checked that they can be expanded.
func ParseListAsWritten(data []byte) (*List, error) {
	root, err := parseList(data)
	if err != nil {
		return nil, err
	}
	restyle(root, false)
	if i := slices.IndexFunc(Elements(Get(root, "items")), func(item *yaml.Node) bool { return !IsMapping(item) }); i >= 0 {
		return nil, fmt.Errorf("items[%d] is an alias, not a resource", i)
	}
	list, err := listOf(root)
	if err != nil {
		return nil, err
	}
	// Expand only to find errors. Each copy is dropped at once, so that the list is never in memory twice.
	var expander Expander
	for _, n := range append(slices.Clip(list.Items), list.Config) {
		if n == nil {
			continue
		}
		expander.inPlace = !NeedsExpanding(n)
		if _, err := expander.Expand(n); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// NeedsExpanding reports whether n or a node below it has an anchor, or is an alias or a merge key.
func NeedsExpanding(n *yaml.Node) bool {
	return n.Anchor != "" || n.Kind == yaml.AliasNode || n.Tag == yaml.MergeTag || slices.ContainsFunc(n.Content, NeedsExpanding)
}

// restyle gives n and the nodes below it styles in which the encoder writes their values unchanged. An [Expander] does the same.
func restyle(n *yaml.Node, flow bool) {
	n.Style = SafeStyle(n)
	if flow && IsNull(n) && n.Value == "" {
		n.Value = "null"
	}
	for _, child := range n.Content {
		restyle(child, flow || n.Style&yaml.FlowStyle != 0)
	}
}

// listOf returns the items and the config of a parsed ResourceList.
func listOf(root *yaml.Node) (*List, error) {
	// A merge key may have brought in the items.
	if err := checkList(root); err != nil {
		return nil, err
	}
	list := new(List)
	if items := Get(root, "items"); !IsNull(items) {
		list.Items = append([]*yaml.Node{}, items.Content...)
	}
	if config := Get(root, "functionConfig"); !IsNull(config) {
		list.Config = config
	}
	return list, nil
}

// Encode returns the list as YAML, with the results if there are any.
func (l *List) Encode(results ...Finding) ([]byte, error) {
	return (&List{Items: slices.Clone(l.Items), Config: l.Config}).Drain(results...)
}

// Drain is [List.Encode] for a list that is not needed afterwards. It drops each item once it is encoded, so that the
// garbage collector can free the nodes while the text grows.
func (l *List) Drain(results ...Finding) ([]byte, error) {
	var e ListEncoder
	if err := e.addResults(results); err != nil { // first, because results refer to items and would keep them in memory
		return nil, err
	}
	for i, item := range l.Items {
		l.Items[i] = nil
		if err := e.Add(item); err != nil {
			return nil, err
		}
	}
	return e.Finish(l.Config)
}

func newList(items []*yaml.Node) *yaml.Node {
	return Mapping(
		String("apiVersion"), String(listAPIVersion),
		String("kind"), String(listKind),
		String("items"), Sequence(items...),
	)
}

// parseList returns the root of the only document, which is a ResourceList.
func parseList(data []byte) (*yaml.Node, error) {
	docs, err := Parse(data)
	switch {
	case err != nil:
		return nil, err
	case len(docs) == 0:
		return nil, errors.New("it is empty")
	case len(docs) > 1:
		return nil, fmt.Errorf("it has %d YAML documents, not one", len(docs))
	}
	root := docs[0].Content[0]
	return root, checkList(root)
}

func checkList(root *yaml.Node) error {
	if !IsMapping(root) {
		return fmt.Errorf("it is %s", describe(root))
	}
	if err := checkType(Value(root, "kind"), Value(root, "apiVersion")); err != nil {
		return err
	}
	if i := keyIndex(root, "kind"); i >= 0 && keyIndex(Mapping(root.Content[i+2:]...), "kind") >= 0 {
		return errTwoKinds
	}
	items := Get(root, "items")
	if !IsNull(items) && items.Kind != yaml.SequenceNode {
		return fmt.Errorf("line %d: items is %s, not a list", items.Line, describe(items))
	}
	for i, item := range Elements(items) {
		if item = resolve(item); !IsMapping(item) {
			return fmt.Errorf("line %d: items[%d] is %s, not a resource", item.Line, i, describe(item))
		}
	}
	return nil
}

// errTwoKinds catches two lists printed one after the other, which parse as one list with repeated keys.
var errTwoKinds = errors.New("it has more than one kind field")

func checkType(kind, apiVersion string) error {
	if kind != listKind {
		return fmt.Errorf("its kind is %.60q", kind)
	}
	if apiVersion != listAPIVersion && apiVersion != legacyListAPIVersion {
		return fmt.Errorf("its apiVersion is %.60q, not %s", apiVersion, listAPIVersion)
	}
	return nil
}

// describe names a node that is not what was expected.
func describe(n *yaml.Node) string {
	switch {
	case IsNull(n):
		return "null"
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	}
	return fmt.Sprintf("the text %.60q", n.Value)
}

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
