package folder

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// A revision is a resource as it is to be written.
type revision struct {
	root   *yaml.Node
	merged map[*yaml.Node]*yaml.Node // as in [merger]
	notes  []note
	// commentsChanged is true if the notes are not just the comments that the user had.
	commentsChanged bool
}

func (it *item) revise() *revision {
	var tree *yaml.Node
	if it.origin != nil {
		tree = it.origin.tree
	}
	m := newMerger(it.returned.commented)
	rev := &revision{root: m.entry(tree, it.value), merged: m.merged}
	rev.notes, rev.commentsChanged = reconcile(m, it.origin, it.returned)
	return rev
}

// isUnchanged reports whether the function left a resource's data and comments as they are on disk.
func (it *item) isUnchanged() bool {
	d := it.origin
	if d == nil || !equal(d.value, it.value) {
		return false
	}
	return len(it.returned.commented) == 0 || isJSONFile(d.path) || !it.revise().commentsChanged
}

// render returns the item as one document, the last of its file or not.
func (it *item) render(last bool) (string, error) {
	var previous string
	d := it.origin
	asJSON := isJSONFile(it.path)
	if d != nil {
		previous = d.body
		asJSON = asJSON || d.isJSON() && d.path == it.path && len(it.returned.comments) == 0
		// A newline added after a block scalar would become part of its value.
		if it.unchanged && asJSON == d.isJSON() && (last || strings.HasSuffix(d.body, "\n")) {
			return d.body, nil
		}
	}
	if asJSON {
		return renderJSON(it.revise().root, previous)
	}

	style := yaml.SequenceIndentStyle(yaml.DeriveSeqIndentStyle(previous))
	text, err := it.renderYAML(style, false)
	if err != nil {
		return it.renderYAML(style, true)
	}
	return text, nil
}

// renderYAML returns the item in the user's layout, or in the encoder's if plain. It fails if the text does not
// have exactly the data and the comments that it should.
func (it *item) renderYAML(style yaml.SequenceIndentStyle, plain bool) (string, error) {
	rev := it.revise()
	r, err := newRestorer(it.origin, rev, style, plain)
	if err != nil {
		return "", err
	}
	text, err := r.write(rev.root, style)
	if err != nil {
		return "", err
	}

	root, err := parseOne(text)
	if err != nil {
		return "", err
	}
	data, err := new(krm.Expander).Expand(root)
	if err != nil {
		return "", err
	}
	var got, want []string
	for _, c := range scanLayout(text, root).comments {
		got = append(got, c.text)
	}
	for _, n := range rev.notes {
		want = append(want, n.text)
	}
	if !equal(data, it.value) || !slices.Equal(sortedComments(got), sortedComments(want)) {
		return "", errChanged
	}
	return text, nil
}

func sortedComments(lines []string) []string {
	slices.Sort(lines)
	return slices.DeleteFunc(lines, func(line string) bool { return line == "" })
}

func endLine(text string) string {
	return strings.TrimSuffix(text, "\n") + "\n"
}

var firstIndent = regexp.MustCompile(`\A\s*\{\s*\n([ \t]+)`)

// renderJSON returns n as JSON with its keys in order, indented as previous is.
func renderJSON(n *yaml.Node, previous string) (string, error) {
	n, err := new(krm.Expander).Expand(n)
	if err != nil {
		return "", err
	}
	var flat, out bytes.Buffer
	if err := krm.WriteJSON(&flat, n, jsonValue); err != nil {
		return "", err
	}
	switch m := firstIndent.FindStringSubmatch(previous); {
	case m != nil:
		err = json.Indent(&out, flat.Bytes(), "", m[1])
	case strings.HasPrefix(previous, "{"):
		err = json.Compact(&out, flat.Bytes())
	default:
		err = json.Indent(&out, flat.Bytes(), "", "  ")
	}
	return endLine(out.String()), err
}

func jsonValue(n *yaml.Node) (any, error) {
	var value any = n.Value
	switch n.ShortTag() {
	case yaml.NodeTagNull, yaml.NodeTagBool, yaml.NodeTagInt, yaml.NodeTagFloat:
		if json.Valid([]byte(n.Value)) {
			value = json.RawMessage(n.Value) // keeps 1.0 and long integers as they are
		} else if err := n.Decode(&value); err != nil {
			return nil, fmt.Errorf("%q is not a valid %s", n.Value, n.ShortTag())
		}
	}
	return value, nil
}
