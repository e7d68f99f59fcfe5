package folder

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/krm"
)

// unchanged reports whether the function left a resource as it was on disk.
// It may drop comments unnoticed, but a comment that it adds is a change.
func (it *item) unchanged() bool {
	d := it.origin
	return d != nil && equal(d.value, it.value) && (d.isJSON() || commentsIn(d.tree).covers(it.value))
}

func (d *document) isJSON() bool {
	return json.Valid([]byte(d.body))
}

// holds reports whether items are just the resources that f has already.
func (f *file) holds(name string, items []*item) bool {
	count := 0
	for _, d := range f.docs {
		if d.value != nil {
			count++
		}
	}
	return count == len(items) && !slices.ContainsFunc(items, func(it *item) bool {
		return !it.unchanged() || it.origin.path != name
	})
}

// render returns the text of f with items for its resources, or "" if nothing
// but comments would be left. Resources that stay keep their place, and the
// others follow in the order of their index annotations.
func (f *file) render(name string, items []*item) (string, error) {
	if isJSONFile(name) && len(items) > 1 {
		return "", fmt.Errorf("a JSON file holds one resource, not %d", len(items))
	}
	staying := make(map[*document]*item)
	var arriving []*item
	for _, it := range items {
		if it.origin != nil && it.origin.path == name {
			staying[it.origin] = it
		} else {
			arriving = append(arriving, it)
		}
	}
	slices.SortStableFunc(arriving, func(a, b *item) int { return cmp.Compare(a.index, b.index) })

	var parts []part
	empty := len(items) == 0
	for _, d := range f.docs {
		switch it := staying[d]; {
		case it != nil:
			parts = append(parts, part{marker: d.marker, item: it})
		case d.value == nil:
			parts = append(parts, part{marker: d.marker, body: d.body})
			empty = empty && d.tree == nil
		}
	}
	if empty {
		return "", nil
	}
	for _, it := range arriving {
		parts = append(parts, part{marker: "---\n", item: it})
	}
	// Do not start with a marker that only separated the first from another.
	if parts[0].marker == "---\n" {
		parts[0].marker = ""
	}
	return joinParts(parts, isJSONFile(name))
}

// A part is a document to write: an item, or text that passes through.
type part struct {
	marker, body string
	item         *item
}

func joinParts(parts []part, asJSON bool) (string, error) {
	var out strings.Builder
	for i, p := range parts {
		if p.item != nil {
			var err error
			if p.body, err = p.item.render(asJSON, i == len(parts)-1); err != nil {
				return "", fmt.Errorf("%q: %w", p.item.ref, err)
			}
			if p.marker != "" {
				p.marker = endLine(p.marker)
			}
		}
		text := p.marker + p.body
		if i < len(parts)-1 && text != "" {
			text = endLine(text)
		}
		out.WriteString(text)
	}
	return out.String(), nil
}

// render returns the item as one document, the last of its file or not.
func (it *item) render(asJSON, last bool) (string, error) {
	d := it.origin
	if d == nil {
		d = &document{tree: &yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{detach(it.value)}}}
	}
	asJSON = asJSON || d.isJSON() && d.path == it.path
	// A newline added after a block scalar would become part of its value.
	if it.unchanged() && asJSON == d.isJSON() && (last || strings.HasSuffix(d.body, "\n")) {
		return d.body, nil
	}
	if asJSON {
		return renderJSON(merge(d.tree, it.value).Content[0], d.body)
	}

	style := yaml.SequenceIndentStyle(yaml.DeriveSeqIndentStyle(d.body))
	after, err := printTree(merge(d.tree, it.value), style)
	if err != nil {
		return "", err
	}
	if text, ok := d.keepLayout(after, style, it.value); ok {
		return text, nil
	}
	if !means(after.parsed, it.value) {
		return "", errors.New("it would not read back with the same values")
	}
	return after.text, nil
}

// keepLayout returns after in the layout of d, if that leaves its data, which
// is want, and its comments intact.
func (d *document) keepLayout(after printout, style yaml.SequenceIndentStyle, want *yaml.Node) (string, bool) {
	if root := d.tree.Content[0]; root.Line == 0 || !isBlock(root) || d.isJSON() {
		return "", false
	}
	before, err := printTree(merge(d.tree, d.value), style)
	if err != nil {
		return "", false
	}
	text := restore(printout{d.tree, endLine(d.body), d.tree}, before, after)
	tree, err := parseOne(text)
	return text, err == nil && means(tree, want) && commentsIn(tree).covers(after.parsed)
}

func printTree(tree *yaml.Node, style yaml.SequenceIndentStyle) (printout, error) {
	data, err := yaml.MarshalWithOptions(tree, &yaml.EncoderOptions{SeqIndent: style})
	if err != nil {
		return printout{}, err
	}
	parsed, err := parseOne(string(data))
	return printout{tree, string(data), parsed}, err
}

func parseOne(text string) (*yaml.Node, error) {
	tree := new(yaml.Node)
	return tree, yaml.Unmarshal([]byte(text), tree)
}

// means reports whether a document holds the data of want.
func means(tree, want *yaml.Node) bool {
	got, err := new(krm.Expander).Expand(tree.Content[0])
	return err == nil && equal(got, want)
}

func endLine(text string) string {
	return strings.TrimSuffix(text, "\n") + "\n"
}
