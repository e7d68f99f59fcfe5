package folder

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// This file sends the user's comments to a function, and reads those that come back.

// probe is a comment that is added to each resource that has comments, two spaces after an annotation. When one of the
// user's comments does not come back, the function may have removed it, or its YAML library may have dropped it. What
// becomes of the probe tells which.
const probe = "# fnfleet checks whether this comment comes back"

// A fidelity is how much of its input's comments a function can be trusted to return.
type fidelity int

const (
	// dropsComments is a function that goes through JSON or the like. A missing comment was not removed on purpose.
	dropsComments fidelity = iota
	// keepsNodes is a function that returns comments, but loses those on any YAML node that it replaces.
	keepsNodes
	// keepsText is a function that returns even the spaces before the probe. A missing comment was removed on purpose.
	keepsText
)

// isSent reports whether functions see a comment of the user's. As in kpt, they do not see a header that a blank
// line sets apart from the resource.
func (c *comment) isSent() bool {
	return c.text != "" && (c.at == nil || c.at.expanded != nil && (c.at.parent != nil || !c.detached))
}

// attachComments puts the comments of l, and the probe, on resource, which is an annotated copy of the expanded
// document. It reports whether there are any.
func attachComments(resource *yaml.Node, l *layout) bool {
	if !slices.ContainsFunc(l.comments, (*comment).isSent) {
		return false
	}
	expanded := entriesOf(l.entries[0].expanded.value)
	linkExpanded(expanded, resource)
	copies := make(map[*yaml.Node]*entry, len(expanded))
	for _, e := range expanded {
		copies[e.node] = e.expanded
	}

	for i, c := range l.comments {
		if !c.isSent() {
			continue
		}
		if c.at == nil {
			last := resource.Content[len(resource.Content)-2]
			last.FootComment += c.text + "\n"
			continue
		}
		e := copies[c.at.expanded.node]
		unfold(e)
		switch {
		case e.parent == nil:
			resource.Content[0].HeadComment += c.text + "\n"
		case c.beside:
			defer putBeside(e, c.text) // deferred until all calls of unfold have decided what is written as a block
		default:
			e.node.HeadComment += c.text + "\n"
			// A blank line keeps the function's parser from attaching it to the entry.
			if c.detached && (i+1 == len(l.comments) || l.comments[i+1].text == "" || !l.comments[i+1].detached) {
				e.node.HeadComment += "\n"
			}
		}
	}
	for _, n := range []*yaml.Node{resource, krm.Get(resource, "metadata"), krm.Get(resource, "metadata", "annotations")} {
		n.Style &^= yaml.FlowStyle
	}
	krm.Get(resource, "metadata", "annotations", kioutil.IdAnnotation).LineComment = probe
	return true
}

// putBeside sets a comment where the encoder looks for the one on an entry's line.
func putBeside(e *entry, text string) {
	switch {
	case !krm.IsBlock(e.value):
		e.value.LineComment = text
	case e.isElement():
		e.node.HeadComment += text
	default:
		e.node.LineComment = text
	}
}

// widenProbes puts the second space before the probes in an encoded list, unless a value holds that text too.
func widenProbes(list []byte, count int) []byte {
	if bytes.Count(list, []byte(probe)) != count {
		return list
	}
	return bytes.ReplaceAll(list, []byte(probe), []byte(" "+probe))
}

// returned holds the comments that a function returned in one resource. Each refers to an entry of the expanded resource.
type returned struct {
	comments []*comment
	fidelity fidelity
	// commented has the node of each entry with a comment on it or inside it, the probe included.
	commented map[*yaml.Node]bool
	// entries are all the entries of the resource, in the order of the text.
	entries []*entry
}

// returnedComments finds the comments of each of items, the expanded items of output.
func returnedComments(output []byte, items []*yaml.Node) ([]returned, error) {
	all := make([]returned, len(items))
	text, err := krm.Text(output)
	if err != nil || !bytes.Contains(text, []byte("#")) || json.Valid(text) {
		return all, err
	}
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	docs, err := krm.Parse(text)
	if err != nil {
		return nil, err
	}
	l := scanLayout(string(text), docs[0].Content[0])

	itemOf := make(map[*entry]*returned)
	members := make(map[*returned][]*entry)
	count, list := 0, krm.Get(l.entries[0].value, "items")
	for _, e := range l.entries[1:] {
		if itemOf[e] = itemOf[e.parent]; e.parent.value == list {
			itemOf[e] = &all[count]
			count++
		}
		members[itemOf[e]] = append(members[itemOf[e]], e)
	}
	for i := range count {
		linkExpanded(members[&all[i]], items[i])
		all[i].commented = make(map[*yaml.Node]bool)
		all[i].entries = members[&all[i]]
	}

	for _, c := range l.comments {
		r := cmp.Or(itemOf[c.below], itemOf[c.at])
		if r == nil || c.text == "" {
			continue
		}
		if itemOf[c.at] != r {
			c.at = nil
		}
		for e := cmp.Or(c.at, r.entries[0]); itemOf[e] == r; e = e.parent {
			if e.expanded != nil {
				r.commented[e.expanded.node] = true
			}
		}
		switch {
		case c.text != probe:
			r.comments = append(r.comments, c)
		case c.beside && strings.HasSuffix(l.lines[c.line].text[:c.column], "  "):
			r.fidelity = keepsText
		default:
			r.fidelity = keepsNodes
		}
	}
	return all, nil
}
