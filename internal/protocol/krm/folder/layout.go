package folder

import (
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// A layout says where the entries and the comments of a YAML document are in its text.
//
// Comments are read from the text, and not taken from the YAML library, which loses some and attaches others to a
// different node each time that it parses them.
type layout struct {
	lines    []line
	entries  []*entry // in the order of the text, the root first
	passages []*passage
	comments []*comment // in the order of the text
}

// An entry is a field of a mapping, an element of a list, or the root of a document.
type entry struct {
	node   *yaml.Node // a field's key, and otherwise the same as value
	value  *yaml.Node
	parent *entry
	inFlow bool // it is between brackets
	// column is that of the key or of the element's dash, from 0. The root's is -1.
	column int
	// expanded is the same entry once aliases are expanded. It is nil for a merge key and all below it.
	expanded *entry
}

type line struct {
	start   int    // its offset in the document
	text    string // with its line break
	comment int    // the offset in text at which a comment starts, or -1
	literal bool   // it goes on with a quoted or a block scalar, so it is content even if it is blank
}

// A passage is the lines from the start of an entry to the start of the next one that is not between brackets,
// less the comments and blank lines at the end. "- name: web" is one passage with two entries.
type passage struct {
	from, to int
	entries  []*entry   // outermost first
	inFlow   []*entry   // those between its brackets
	comments []*comment // those on its own lines
}

// A comment is one line of comment, or a blank line between two passages.
type comment struct {
	text   string // from the "#" on, or "" for a blank line
	line   int
	column int
	// at is the entry that the comment stands beside, or else the next one. It is nil at the end of the document.
	at     *entry
	beside bool
	// below is set if the comment is indented as a part of the entry that ends above it.
	below *entry
	// owner is the entry that the comment is about. If that entry is removed, so is the comment.
	owner *entry
	// detached is true unless the comment is beside its entry, or directly above it and equally indented.
	detached bool
}

// entriesOf lists the entries of a tree in the order of its text.
func entriesOf(root *yaml.Node) []*entry {
	var entries []*entry
	var visit func(*entry)
	visit = func(e *entry) {
		entries = append(entries, e)
		inFlow := e.inFlow || e.value.Style&yaml.FlowStyle != 0
		for node, value := range children(e.value) {
			visit(&entry{node: node, value: value, parent: e, inFlow: inFlow, column: node.Column - 1})
		}
	}
	visit(&entry{node: root, value: root, column: -1})
	return entries
}

func (e *entry) isElement() bool { return e.parent != nil && e.node == e.value }

// isFirstChildOf reports whether e would be written on the line where parent starts.
func (e *entry) isFirstChildOf(parent *entry) bool {
	return e.parent == parent && parent.node == parent.value && parent.value.Content[0] == e.node
}

// linkExpanded sets the expanded field of entries. They are those of one tree, and root is that tree once it is expanded.
func linkExpanded(entries []*entry, root *yaml.Node) {
	type place struct {
		parent *entry
		key    string
		index  int
	}
	counts := make(map[*entry]int)
	placeOf := func(e, parent *entry) place {
		if !e.isElement() {
			return place{parent: parent, key: e.node.Value}
		}
		counts[e.parent]++
		return place{parent: parent, index: counts[e.parent]}
	}
	expanded := entriesOf(root)
	byPlace := make(map[place]*entry, len(expanded))
	for _, e := range expanded[1:] {
		byPlace[placeOf(e, e.parent)] = e
	}
	entries[0].expanded = expanded[0]
	for _, e := range entries[1:] {
		e.expanded = byPlace[placeOf(e, e.parent.expanded)]
	}
}

// scanLayout returns the layout of text, which has LF line endings and parses to root.
func scanLayout(text string, root *yaml.Node) *layout {
	l := &layout{entries: entriesOf(root), lines: splitLines(text)}
	l.findComments(text)
	l.findPassages()
	var previous *passage
	for _, p := range l.passages {
		l.readGap(previous, p)
		l.readPassage(p)
		previous = p
	}
	l.readGap(previous, nil)
	return l
}

// lineBreaks are the characters that end a line for the YAML parser.
const lineBreaks = "\n\r\u0085\u2028\u2029"

// firstLine returns the first line of text, with its line break.
func firstLine(text string) string {
	i := strings.IndexAny(text, lineBreaks)
	if i < 0 {
		return text
	}
	_, size := utf8.DecodeRuneInString(text[i:])
	return text[:i+size]
}

func splitLines(text string) []line {
	var lines []line
	for start := 0; start < len(text); start += len(lines[len(lines)-1].text) {
		lines = append(lines, line{start: start, text: firstLine(text[start:]), comment: -1})
	}
	return lines
}

// code returns the line without its comment and the white space at its end.
func (l line) code() string {
	if l.comment >= 0 {
		return strings.TrimRight(l.text[:l.comment], " \t")
	}
	return strings.TrimRight(l.text, " \t"+lineBreaks)
}

// isFiller reports whether the line is blank or has only a comment.
func (l line) isFiller() bool { return !l.literal && l.code() == "" }

// A span is a range of offsets in a document.
type span struct{ from, to int }

// findComments marks each "#" that follows white space, other than in a quoted or a block scalar.
func (l *layout) findComments(text string) {
	var literals []span
	var row, column, offset int // of the last scalar, so that a long line is counted only once
	for _, e := range l.entries {
		for _, n := range slices.Compact([]*yaml.Node{e.node, e.value}) {
			if n.Kind != yaml.ScalarNode || n.Style&^yaml.TaggedStyle == 0 {
				continue
			}
			if n.Line != row {
				row, column, offset = n.Line, 1, l.lines[n.Line-1].start
			}
			for ; column < n.Column; column++ {
				_, size := utf8.DecodeRuneInString(text[offset:])
				offset += size
			}
			literals = append(literals, literalAt(text, offset, n.Value))
		}
	}

	for i := range l.lines {
		ln := &l.lines[i]
		for j := range len(ln.text) {
			at := ln.start + j
			endsLiteral := len(literals) > 0 && at == literals[0].to
			for len(literals) > 0 && at >= literals[0].to {
				literals = literals[1:]
			}
			if len(literals) > 0 && at >= literals[0].from {
				ln.literal = true
			} else if ln.text[j] == '#' && (j == 0 || endsLiteral || ln.text[j-1] == ' ' || ln.text[j-1] == '\t') {
				ln.comment = j
				break
			}
		}
	}
}

var (
	// scalarStart skips the anchor, the tag and any comments that come before a scalar's first character.
	scalarStart  = regexp.MustCompile(`\A(?:[&!]\S*|#.*|\s)*`)
	quotedScalar = regexp.MustCompile(`\A(?:"(?:[^"\\]|\\(?s:.))*"|'(?:[^']|'')*')`)
	blockHeader  = regexp.MustCompile(`\A[|>]\d?(\+?)`)
	blankLines   = regexp.MustCompile(`\A(?: *\n)*`)
)

// literalAt returns the span of a quoted scalar, or of a block scalar's content, whose node starts at offset.
func literalAt(text string, offset int, value string) span {
	from := offset + len(scalarStart.FindString(text[offset:]))
	header := blockHeader.FindStringSubmatch(text[from:])
	if header == nil {
		return span{from, from + len(quotedScalar.FindString(text[from:]))}
	}
	// Indentation and folding change only white space, so the content ends when its other characters are used up.
	from += len(firstLine(text[from:]))
	to := from
	for left := countVisible(value); left > 0 && to < len(text); {
		content := firstLine(text[to:])
		left, to = left-countVisible(content), to+len(content)
	}
	// Lines of only spaces or tabs may follow, if they are indented further than the content.
	tail := strings.TrimRight(value[len(strings.TrimRightFunc(value, unicode.IsSpace)):], "\n")
	for range strings.Count(tail, "\n") {
		to += len(firstLine(text[to:]))
	}
	if header[1] == "+" {
		to += len(blankLines.FindString(text[to:]))
	}
	return span{from, to}
}

func countVisible(text string) (count int) {
	for _, r := range text {
		if !unicode.IsSpace(r) {
			count++
		}
	}
	return count
}

// findPassages divides the lines among passages.
func (l *layout) findPassages() {
	p := &passage{from: slices.IndexFunc(l.lines, func(ln line) bool { return !ln.isFiller() }), entries: l.entries[:1:1]}
	l.passages = []*passage{p}
	lastRow := p.from
	for _, e := range l.entries[1:] {
		if e.inFlow {
			p.inFlow = append(p.inFlow, e)
			continue
		}
		row := min(e.node.Line, len(l.lines)) - 1
		from := row
		if e.isElement() {
			from, e.column = l.dashBefore(row, e.column)
		}
		if from > lastRow {
			p = &passage{from: from}
			l.passages = append(l.passages, p)
		}
		p.entries, lastRow = append(p.entries, e), row
	}

	end := len(l.lines)
	for _, p := range slices.Backward(l.passages) {
		for p.to = end; l.lines[p.to-1].isFiller(); {
			p.to--
		}
		end = p.from
	}
}

// dashBefore returns the position of the dash of the element that starts at a position. It may be on a line above.
func (l *layout) dashBefore(row, column int) (dashRow, dashColumn int) {
	code := l.lines[row].code()
	for code = code[:min(column, len(code))]; !strings.Contains(code, "-") && row > 0; code = l.lines[row].code() {
		row--
	}
	return row, strings.LastIndex(code, "-")
}

// innermost returns the last entry that begins the passage: that of "name" in "- name: web".
func (p *passage) innermost() *entry { return p.entries[len(p.entries)-1] }

// indent returns the column of the passage's first character.
func (l *layout) indent(p *passage) int {
	text := l.lines[p.from].text
	return len(text) - len(strings.TrimLeft(text, " "))
}

// body returns the text of a passage.
func (l *layout) body(p *passage) string {
	var body strings.Builder
	for _, ln := range l.lines[p.from:p.to] {
		body.WriteString(ln.text)
	}
	return body.String()
}

func (l *layout) addComment(row int) *comment {
	c := &comment{line: row, column: l.lines[row].comment}
	if c.column >= 0 {
		c.text = strings.TrimSpace(l.lines[row].text[c.column:])
	}
	l.comments = append(l.comments, c)
	return c
}

// readGap reads the comments and blank lines between two passages, of which either may be nil.
func (l *layout) readGap(previous, next *passage) {
	root := l.entries[0]
	from, to, indent, around := 0, len(l.lines), -1, root
	var at, below *entry
	if previous != nil {
		from, below = previous.to, previous.innermost()
	}
	if next != nil {
		to, indent, at = next.from, l.indent(next), next.entries[0]
		if at != root {
			around = at.parent
		}
	}
	var gap []*comment
	for row := from; row < to; row++ {
		c := l.addComment(row)
		c.at, c.owner, c.detached = at, around, true
		gap = append(gap, c)
	}

	// The gap starts with the comments that are indented as a part of what has just ended, with the blank lines between them.
	done, adjacent := 0, true
	for i, c := range gap {
		if c.text == "" {
			adjacent = false
			continue
		}
		for below != nil && below != around && below.column >= c.column {
			below = below.parent
		}
		if below == nil || c.column <= indent || below == around && next != nil {
			break
		}
		for ; done <= i; done++ {
			gap[done].below = below
		}
		if adjacent {
			c.owner = below
		}
	}

	// The gap ends with the comments that are attached to the next entry, and the blank lines that only set that apart.
	attached := len(gap)
	for attached > done && gap[attached-1].text != "" && gap[attached-1].column == indent {
		attached--
	}
	if next != nil && !slices.ContainsFunc(gap[done:attached], func(c *comment) bool { return c.text != "" }) {
		attached = done
	}
	for _, c := range gap[attached:] {
		c.owner, c.detached = at, false
	}
}

// readPassage reads the comments on a passage's own lines.
func (l *layout) readPassage(p *passage) {
	inner, ahead := p.innermost(), p.inFlow
	beside := make(map[*entry]*comment)
	for row := p.from; row < p.to; row++ {
		// Of the entries between brackets that begin on this line, the last that is not inside another.
		var begun *entry
		for ; len(ahead) > 0 && ahead[0].node.Line-1 <= row; ahead = ahead[1:] {
			if e := ahead[0]; !e.parent.inFlow || e.parent.node.Line-1 < row {
				begun = e
			}
		}
		if l.lines[row].comment < 0 {
			continue
		}
		c := l.addComment(row)
		p.comments = append(p.comments, c)
		c.at, c.owner = p.entries[0], inner
		switch alone := l.lines[row].isFiller(); {
		case row < inner.node.Line-1: // after a dash that has a line to itself
			c.owner = c.at
		case alone && len(ahead) > 0:
			c.at, c.owner = ahead[0], ahead[0]
		case alone:
		case begun != nil && row < p.to-1:
			c.at, c.owner, c.beside = begun, begun, true
		case inner.node != inner.value || inner.isElement() && !krm.IsBlock(inner.value):
			c.at, c.beside = inner, true
			if earlier := beside[inner]; earlier != nil {
				earlier.at, earlier.beside = p.entries[0], false // a field that is written anew can have only one comment beside it
			}
			beside[inner] = c
		}
	}
}

// children yields the node and the value of each entry directly in n.
func children(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	if krm.IsMapping(n) {
		return fields(n)
	}
	return func(yield func(node, value *yaml.Node) bool) {
		for _, element := range n.Content {
			if !yield(element, element) {
				return
			}
		}
	}
}

// unfold turns the collections around e from flow style to block style, so that e has a line of its own for a comment.
func unfold(e *entry) {
	for e = e.parent; e != nil; e = e.parent {
		e.value.Style &^= yaml.FlowStyle
	}
}

// dropComments removes the comments that the YAML library has put on the nodes of a tree.
func dropComments(n *yaml.Node) {
	n.HeadComment, n.LineComment, n.FootComment = "", "", ""
	for _, child := range n.Content {
		dropComments(child)
	}
}
