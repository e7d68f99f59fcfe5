package folder

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// A printout is a merged tree as the encoder writes it, with no comments.
type printout struct {
	*layout
	// of maps each entry of the layout to the same entry in the merged tree.
	of map[*entry]*entry
}

var errChanged = errors.New("it would not read back with the same values and comments")

func printTree(root *yaml.Node, style yaml.SequenceIndentStyle) (printout, error) {
	data, err := yaml.MarshalWithOptions(root, &yaml.EncoderOptions{SeqIndent: style})
	if err != nil {
		return printout{}, err
	}
	parsed, err := parseOne(string(data))
	if err != nil {
		return printout{}, err
	}
	p, entries := printout{scanLayout(string(data), parsed), make(map[*entry]*entry)}, entriesOf(root)
	if len(entries) != len(p.entries) {
		return printout{}, errChanged
	}
	for i, e := range p.entries {
		p.of[e] = entries[i]
	}
	return p, nil
}

func parseOne(text string) (*yaml.Node, error) {
	var tree yaml.Node
	if err := yaml.Unmarshal([]byte(text), &tree); err != nil {
		return nil, err
	}
	if len(tree.Content) == 0 {
		return nil, errChanged
	}
	return tree.Content[0], nil
}

// A restorer writes a merged tree with its notes, and undoes what the encoder does to the user's layout:
// indentation, aligned comments, folded lines. That is a three-way merge of the user's text and the encoder's
// printouts of it before and after the change. Where those two agree on a passage, the user's is kept.
//
// It goes by lines and not by syntax, so the caller must check the result.
type restorer struct {
	old   *layout
	notes map[*yaml.Node][]note
	// origins has the user's entry for each node of the merged tree that was in the document.
	origins map[*yaml.Node]*entry
	// passages and printed have the user's passages and their printouts, by the nodes of their innermost entries.
	passages map[*yaml.Node]*passage
	printed  map[*yaml.Node]string
	// plain leaves the layout to the encoder, which is always safe.
	plain bool

	after   printout
	shifts  map[*entry]int    // how much further right the user has an entry's children than after does
	written map[*comment]bool // the comments that are written as a part of one of the user's passages
	out     strings.Builder
	last    note // what was written last; its text is empty after a blank line
}

// newRestorer prepares to write the revision of d, which is nil for a new resource.
func newRestorer(d *document, rev *revision, style yaml.SequenceIndentStyle, plain bool) (*restorer, error) {
	r := &restorer{
		notes: make(map[*yaml.Node][]note), origins: make(map[*yaml.Node]*entry),
		passages: make(map[*yaml.Node]*passage), printed: make(map[*yaml.Node]string), plain: plain,
	}
	for _, n := range rev.notes {
		r.notes[n.node] = append(r.notes[n.node], n)
	}
	if plain || d == nil || d.isJSON() {
		return r, nil
	}

	r.old = d.layout()
	for _, e := range r.old.entries {
		r.origins[rev.merged[e.node]] = e
	}
	m := newMerger(nil)
	before, err := printTree(m.entry(d.tree, d.value), style)
	if err != nil {
		return nil, err
	}
	bodies := make(map[*yaml.Node]string)
	for _, p := range before.passages {
		bodies[before.of[p.innermost()].node] = before.body(p)
	}
	for _, p := range r.old.passages {
		node := p.innermost().node
		r.passages[rev.merged[node]], r.printed[rev.merged[node]] = p, bodies[m.merged[node]]
	}
	return r, nil
}

// write returns the text of the merged tree.
func (r *restorer) write(root *yaml.Node, style yaml.SequenceIndentStyle) (text string, err error) {
	if r.after, err = printTree(root, style); err != nil {
		return "", err
	}
	// A flow collection that is written anew cannot hold comments, so it is unfolded and the tree is printed again.
	unfolded := false
	kept := make(map[*passage]*passage)
	r.written = make(map[*comment]bool)
	for _, p := range r.after.passages {
		if kept[p] = r.reusablePassage(p); kept[p] != nil {
			for _, c := range kept[p].comments {
				r.written[c] = true
			}
			continue
		}
		for _, e := range p.inFlow {
			if len(r.notesOn(e)) > 0 {
				unfold(r.after.of[e])
				unfolded = true
			}
		}
	}
	if unfolded {
		return r.write(root, style)
	}

	r.findShifts()
	var open *entry
	for _, p := range r.after.passages {
		r.writeBelow(open, p.entries[0].parent, r.after.indent(p))
		r.writePassage(p, kept[p])
		open = p.innermost()
	}
	r.writeBelow(open, nil, 0)
	return r.out.String(), nil
}

func (r *restorer) notesOn(e *entry) []note { return r.notes[r.after.of[e].node] }

// sameCode returns the user's passage that differs from p only in its layout and comments, or nil.
func (r *restorer) sameCode(p *passage) *passage {
	if node := r.after.of[p.innermost()].node; r.printed[node] == r.after.body(p) {
		return r.passages[node]
	}
	return nil
}

// reusablePassage returns the user's passage that can stand for p with the comments on its lines, or nil.
func (r *restorer) reusablePassage(p *passage) *passage {
	original := r.sameCode(p)
	if original == nil {
		return nil
	}
	count := 0
	for _, e := range slices.Concat(p.entries, p.inFlow) {
		for _, n := range r.notesOn(e) {
			inside := n.source != nil && original.from <= n.source.line && n.source.line < original.to
			switch {
			case inside && n.text == n.source.text:
				count++
			case inside || e.inFlow || n.position == beside:
				return nil
			}
		}
	}
	if count != len(original.comments) {
		return nil
	}
	return original
}

// findShifts lines new and changed entries up with their old siblings.
func (r *restorer) findShifts() {
	r.shifts = make(map[*entry]int)
	for _, e := range slices.Backward(r.after.entries[1:]) {
		if origin := r.origins[r.after.of[e].node]; origin != nil && !origin.inFlow && !e.inFlow {
			r.shifts[e.parent] = origin.column - e.column
		}
	}
	for _, e := range r.after.entries[1:] {
		if _, ok := r.shifts[e]; !ok {
			r.shifts[e] = r.shifts[e.parent]
		}
	}
}

// writePassage writes p and its notes. original is the user's passage that stands for it, if there is one.
func (r *restorer) writePassage(p, original *passage) {
	shift := r.shifts[p.entries[0]]
	if parent := p.entries[0].parent; parent != nil {
		shift = r.shifts[parent]
	}
	var comment string
	for _, e := range p.entries {
		for _, n := range r.notesOn(e) {
			switch {
			case n.position == below || r.written[n.source]:
			case n.position == beside && e == p.innermost() && comment == "":
				comment = " " + n.text
			default:
				r.writeNote(n, r.after.indent(p)+shift)
			}
		}
	}
	r.last = note{text: "code"}

	body := indent(r.after.body(p), shift)
	if original != nil {
		body = r.old.body(original)
	} else if same := r.sameCode(p); same != nil && same.to-same.from == 1 {
		body = r.old.lines[same.from].code() + "\n"
	}
	// The comment of a block scalar is on its first line, and that of any other value on its last.
	body = endLine(body)
	end := len(body) - 1
	shown := p
	if original != nil {
		shown = original
	}
	if shown.innermost().value.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		end = strings.IndexByte(body, '\n')
		if keepHeader.MatchString(body[:end]) {
			r.last = note{} // as after a blank line, since one more would become a part of the value
		}
	}
	r.out.WriteString(body[:end] + comment + body[end:])
}

// keepHeader matches the start of a block scalar that keeps the blank lines at its end.
var keepHeader = regexp.MustCompile(`\s[|>]\d?\+`)

// writeBelow writes the notes below e and the entries around it, up to one that has not ended. next is the
// indentation of what follows.
func (r *restorer) writeBelow(e, open *entry, next int) {
	for ; e != open; e = e.parent {
		for _, n := range r.notesOn(e) {
			switch {
			case n.position != below || r.written[n.source]:
			case r.plain || e.parent == nil:
				r.writeNote(n, next)
			default:
				r.writeNote(n, e.column+r.shifts[e.parent]+n.inset)
			}
		}
	}
}

// writeNote writes a note on a line of its own, at column unless the user had it on one.
func (r *restorer) writeNote(n note, column int) {
	// A removal must not leave two blank lines together, or one at the top, unless the user had them so.
	userHadIt := n.source != nil && (n.source.line == 0 || r.last.source != nil && r.last.source.line == n.source.line-1)
	if n.text == "" && r.last.text == "" && !userHadIt {
		return
	}
	r.last = n
	switch {
	case n.source != nil && r.old != nil && r.old.lines[n.source.line].isFiller():
		ln := r.old.lines[n.source.line]
		if n.text != n.source.text {
			ln.text = ln.text[:ln.comment] + n.text
		}
		r.out.WriteString(endLine(ln.text))
	case n.text == "":
		r.out.WriteString("\n")
	default:
		r.out.WriteString(strings.Repeat(" ", max(column, 0)) + n.text + "\n")
	}
}

// indent moves the lines of text to the right, or to the left if by is negative.
func indent(text string, by int) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		if line != "\n" {
			content := strings.TrimLeft(line, " ")
			line = strings.Repeat(" ", max(0, len(line)-len(content)+by)) + content
		}
		out.WriteString(line)
	}
	return out.String()
}
