package folder

import (
	"bytes"
	"cmp"
	"slices"
	"sync"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// This file decides which comments a resource has after a function ran, from the user's and from those that came back.

// A note is a comment or a blank line to write, and its place in the merged tree.
type note struct {
	text     string
	node     *yaml.Node // the node of the entry that it belongs to
	position position
	// source is the user's comment, whose indentation the note takes. It is nil for a new one.
	source *comment
	// inset is how much further than its entry a new note below it is indented.
	inset int
}

// A position is where a note is, relative to its entry.
type position int

const (
	above position = iota
	beside
	below
)

// A slot is the place before or beside an entry of the merged tree. The zero slot is the end of the document.
type slot struct {
	node   *yaml.Node
	beside bool
}

// A reconciler compares the user's comments with those that a function returned.
type reconciler struct {
	*merger
	old      *layout
	returned returned
	// slots has the slot of each comment, the user's or the function's, unless its entry is gone.
	slots map[*comment]slot
	// same maps each of the user's comments that came back to the returned one, and the returned one to the user's.
	same map[*comment]*comment
	// fragile returns the document's fragileComments, which are seldom needed.
	fragile func() map[string]bool
}

// reconcile returns the notes of the tree that m has merged, and whether they differ from the comments of d, which
// is nil for a new resource.
func reconcile(m *merger, d *document, from returned) (notes []note, changed bool) {
	old := new(layout)
	if d != nil {
		old = d.layout()
	}
	r := reconciler{merger: m, old: old, returned: from, slots: make(map[*comment]slot), same: make(map[*comment]*comment)}
	r.fragile = sync.OnceValue(d.fragileComments)
	r.findSlots()
	bySlot := r.matchInSlots()
	r.matchElsewhere()
	removed := r.findRemoved()

	// A comment that the function added replaces a removed one, or else goes before the next one that came back.
	rewritten, inserted := make(map[*comment]string), make(map[*comment][]string)
	var appended []note
	for i, c := range from.comments {
		s := r.slots[c]
		rest := bySlot[s]
		if r.same[c] != nil {
			bySlot[s] = rest[slices.Index(rest, r.same[c])+1:]
			continue
		}
		next := slices.IndexFunc(rest, func(o *comment) bool {
			if r.same[o] != nil {
				return r.slots[r.same[o]] == s && !s.beside
			}
			return s.beside || removed[o] && o.detached == c.detached
		})
		switch {
		case next < 0:
			appended, bySlot[s] = append(appended, r.newNotes(c, from.comments[i+1:])...), nil
		case r.same[rest[next]] == nil:
			rewritten[rest[next]], bySlot[s] = c.text, rest[next+1:]
		default:
			inserted[rest[next]] = append(inserted[rest[next]], c.text)
		}
		changed = true
	}

	for _, c := range old.comments {
		if removed[c] && rewritten[c] == "" {
			changed = true
			continue
		}
		n := r.place(c)
		for _, text := range append(inserted[c], cmp.Or(rewritten[c], c.text)) {
			n.text = text
			notes = append(notes, n)
		}
	}
	return append(notes, appended...), changed
}

// findSlots fills r.slots.
func (r *reconciler) findSlots() {
	for _, c := range r.old.comments {
		if c.at == nil {
			r.slots[c] = slot{}
		} else if node := r.merged[c.at.node]; node != nil {
			r.slots[c] = slot{node, c.beside}
		}
	}
	for _, c := range r.returned.comments {
		if node := r.nodeOf(c.at); node != nil || c.at == nil {
			r.slots[c] = slot{node, c.beside}
			continue
		}
		// Its entry is not written, such as an annotation that only placed the resource, so the next one gets it.
		r.slots[c] = slot{}
		for _, e := range r.returned.entries[slices.Index(r.returned.entries, c.at):] {
			if node := r.nodeOf(e); node != nil {
				r.slots[c] = slot{node: node}
				break
			}
		}
	}
}

// nodeOf returns the node in the merged tree of an entry of the function's output, or nil.
func (r *reconciler) nodeOf(e *entry) *yaml.Node {
	if e == nil || e.expanded == nil {
		return nil
	}
	return r.merged[e.expanded.node]
}

// matchInSlots pairs the comments that came back where they were. It returns the sent ones by their slots.
func (r *reconciler) matchInSlots() map[slot][]*comment {
	bySlot := make(map[slot][]*comment)
	for _, c := range r.old.comments {
		if s, ok := r.slots[c]; ok && c.isSent() {
			bySlot[s] = append(bySlot[s], c)
		}
	}
	passed := make(map[slot]int)
	for _, c := range r.returned.comments {
		s := r.slots[c]
		rest := bySlot[s][passed[s]:]
		if i := slices.IndexFunc(rest, func(o *comment) bool { return o.text == c.text }); i >= 0 {
			r.same[c], r.same[rest[i]] = rest[i], c
			passed[s] += i + 1
		}
	}
	return bySlot
}

// matchElsewhere pairs the comments that came back in another slot, though the function did not mean to move them.
func (r *reconciler) matchElsewhere() {
	byText := make(map[string][]*comment)
	for _, o := range r.old.comments {
		if r.same[o] == nil {
			byText[o.text] = append(byText[o.text], o)
		}
	}
	for _, c := range r.returned.comments {
		candidates := byText[c.text]
		i := slices.IndexFunc(candidates, func(old *comment) bool { return r.movedByAccident(old, c) })
		if r.same[c] == nil && i >= 0 {
			r.same[c], r.same[candidates[i]] = candidates[i], c
		}
	}
}

// movedByAccident compares the user's comment old with a comment c of the same text in the function's output. It reports
// whether c is merely old, shifted by the function's YAML library, and not a comment that the function added or moved.
func (r *reconciler) movedByAccident(old, c *comment) bool {
	s, hasSlot := r.slots[old]
	switch {
	case r.same[old] != nil:
		return false
	case !old.isSent():
		return hasSlot && s == r.slots[c] // old was withheld from the function, which then added the same header itself
	case hasSlot && s == r.slots[c]:
		return false // the lines were put in another order
	case old.detached && !c.beside:
		return !hasSlot || r.returned.fidelity != keepsText
	case !hasSlot || c.at == nil || old.at == nil:
		return false
	case old.beside && !c.beside:
		return s.node == r.slots[c].node && c.at.isElement() && krm.IsBlock(c.at.value)
	case old.beside || c.beside:
		return false
	}
	// Above "- name: web", the comment of the element and that of its first field look the same.
	entries := r.returned.entries
	first := entries[min(slices.Index(entries, c.at)+1, len(entries)-1)]
	return first.isFirstChildOf(c.at) && r.nodeOf(first) == s.node
}

// findRemoved returns the user's comments that the function removed or moved, or whose owner it removed.
func (r *reconciler) findRemoved() map[*comment]bool {
	added, rewritten := make(map[string]int), make(map[slot]bool)
	for _, c := range r.returned.comments {
		if r.same[c] == nil {
			added[c.text]++
			rewritten[r.slots[c]] = true
		}
	}
	trust := r.returned.fidelity
	if len(r.same) > 0 {
		trust = max(trust, keepsNodes)
	}

	removed := make(map[*comment]bool)
	var uncertain []*comment
	for _, c := range r.old.comments {
		owner := c.owner
		for owner.expanded == nil {
			owner = owner.parent // the function never saw it, so did not remove it
		}
		switch s, hasSlot := r.slots[c]; {
		case r.same[c] != nil:
		case r.merged[owner.node] == nil,
			c.isSent() && trust == keepsText,
			c.isSent() && trust == keepsNodes && (hasSlot && rewritten[s] && !c.detached || !r.mayHaveLost(c)):
			removed[c] = true
			added[c.text]--
		case c.isSent():
			uncertain = append(uncertain, c)
		}
	}
	for _, c := range uncertain {
		if added[c.text] > 0 {
			removed[c] = true // it was moved
			added[c.text]--
		}
	}
	return removed
}

// mayHaveLost reports whether a function that edits YAML nodes replaced a node that could have held c. Setting a
// field with kyaml drops that field's comment, and setting the labels drops the comments of all labels. kpt puts them back.
func (r *reconciler) mayHaveLost(c *comment) bool {
	holders := []*entry{c.at}
	if c.detached {
		// The function's parser may have given it to any entry that ends above it or begins below it.
		i, _ := slices.BinarySearchFunc(r.old.passages, c.line, func(p *passage, line int) int { return p.from - line })
		for _, p := range r.old.passages[max(i-1, 0):min(i+1, len(r.old.passages))] {
			holders = append(append(holders, p.innermost()), p.inFlow...)
		}
	}
	annotations := krm.Get(r.old.entries[0].value, "metadata", "annotations")
	for _, e := range holders {
		for ; e != nil; e = e.parent {
			now, kept := r.wanted[e.node]
			switch {
			case !kept, now.shifted, e.expanded == nil:
				return true
			case e.value == annotations && r.returned.fidelity == dropsComments:
				return true // the function replaced the annotations, which is why the probe is missing too
			case !r.hasCommentsInside(now.value) && !equal(e.expanded.value, now.value):
				return true
			}
		}
	}
	return r.fragile()[c.text]
}

// fragileComments returns the comments that kyaml loses just by reading and writing the resource, as it does one
// above an empty list element.
func (d *document) fragileComments() map[string]bool {
	resource := annotate(d, "", nil)
	attachComments(resource, d.layout())
	// If a step fails, no comment is found in the end, and so all are kept.
	sent, _ := (&krm.List{Items: []*yaml.Node{resource}}).Encode()
	var reprinted []byte
	if list, err := krm.ParseList(sent); err == nil {
		reprinted, _ = list.Encode()
	}
	fragile := make(map[string]bool)
	for _, c := range d.layout().comments {
		line := []byte(c.text + "\n")
		fragile[c.text] = bytes.Count(reprinted, line) < max(bytes.Count(sent, line), 1)
	}
	return fragile
}

// place returns the note for one of the user's comments. If its entry is gone, it goes before the next one.
func (r *reconciler) place(c *comment) note {
	n := note{source: c}
	e := cmp.Or(c.below, c.at)
	switch {
	case c.beside:
		n.position = beside
	case c.below != nil || c.at == nil:
		e, n.position = cmp.Or(e, r.old.entries[0]), below
	}
	if n.node = r.merged[e.node]; n.node != nil {
		return n
	}
	for r.merged[e.parent.node] == nil {
		e = e.parent
	}
	passed := false
	for sibling := range children(e.parent.value) {
		if node := r.merged[sibling]; passed && node != nil {
			n.node, n.position = node, above
			return n
		}
		passed = passed || sibling == e.node
	}
	n.node, n.position = r.merged[e.parent.node], below
	return n
}

// newNotes returns the note for a comment that the function added, and a blank line if one set it apart.
func (r *reconciler) newNotes(c *comment, following []*comment) []note {
	s := r.slots[c]
	n := note{text: c.text, node: s.node}
	switch node := r.nodeOf(c.below); {
	case s.beside:
		n.position = beside
	case node != nil:
		n.node, n.position, n.inset = node, below, c.column-c.below.column
	case s.node == nil:
		n.node, n.position = r.nodeOf(r.returned.entries[0]), below
	case c.detached && (len(following) == 0 || following[0].line != c.line+1):
		return []note{n, {node: s.node}}
	}
	return []note{n}
}
