package folder

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// This file puts the documents of each file in order, and handles the comments around a resource that leaves its file:
//
//   - The header of a file stays at its top.
//   - A resource that moves takes its other comments along.
//   - A resource that is removed leaves behind the comments before and after it that are not attached to it.
//   - If moves leave nothing but comments in a file, those go along too, and the file is deleted.

// A part is a document to write: an item, or text that passes through.
type part struct {
	marker, body string
	item         *item
	// isHeader is true for comments that the next part follows with no marker.
	isHeader bool
}

const startMarker = "---\n"

// hasExactly reports whether items are just the resources that f has already, in the same order.
func (f *file) hasExactly(items []*item) bool {
	return slices.EqualFunc(f.resources(), items, func(d *document, it *item) bool { return it.origin == d && it.unchanged })
}

// arrange returns the parts of f once items are its resources, or nil if it is to be deleted. itemOf has the item that
// each document of the package became, unless it was removed. All files must be arranged before any is joined, as
// arranging one can change the items that leave it.
func (f *file) arrange(items []*item, itemOf map[*document]*item) ([]part, error) {
	stays := func(it *item) bool { return it != nil && it.origin != nil && it.origin.path == it.path }
	// moves is false for a resource that becomes JSON, which cannot hold its comments.
	moves := func(d *document) bool { return itemOf[d] != nil && !stays(itemOf[d]) && !isJSONFile(itemOf[d].path) }
	// emptiedByMoves means that resources move out and leave no other data, so the comments go along and f is deleted.
	emptiedByMoves := len(items) == 0 && slices.ContainsFunc(f.docs, moves) &&
		!slices.ContainsFunc(f.docs, func(d *document) bool { return d.tree != nil && d.value == nil })

	var parts []part
	var lastMoved *item // the last item that has moved out, if emptiedByMoves
	top := slices.IndexFunc(f.docs, func(d *document) bool { return strings.TrimSpace(d.body) != "" })
	for i, d := range f.docs {
		it := itemOf[d]
		if strings.HasPrefix(d.marker, "...") {
			parts = append(parts, part{marker: d.marker})
		}
		if i == top && (stays(it) && items[0] != it || moves(d) && !emptiedByMoves) {
			text, err := it.render(false)
			if err != nil {
				return nil, fmt.Errorf("%q: %w", it.ref, err)
			}
			if header, _ := cutHeader(text); header != "" {
				parts = append(parts, part{marker: startMarker, body: header, isHeader: true})
				it.withoutHeader = true
			}
		}

		switch {
		case d.value == nil:
			parts = append(parts, part{marker: d.start(), body: d.body})
		case stays(it):
			// The place of one resource that stays is taken by the next in the new order, after any that arrive.
			next := slices.IndexFunc(items, stays) + 1
			for _, it := range items[:next] {
				parts = append(parts, part{item: it})
			}
			items = items[next:]
		case moves(d) && emptiedByMoves && lastMoved == nil:
			lastMoved, it.before, parts = it, commentsOnly(parts), nil
		case moves(d) && emptiedByMoves:
			lastMoved.after, lastMoved, parts = commentsOnly(parts), it, nil
		case !moves(d):
			if leftover := d.leftoverComments(it != nil); leftover != "" || strings.Contains(d.start(), "#") {
				isHeader := i == top && len(items) > 0 && len(d.footer()) == 0
				parts = append(parts, part{marker: d.start(), body: leftover, isHeader: isHeader})
			}
		}
	}

	if emptiedByMoves {
		lastMoved.after = commentsOnly(parts)
		return nil, nil
	}
	for _, it := range items {
		parts = append(parts, part{item: it})
	}
	if !slices.ContainsFunc(parts, func(p part) bool { return p.item != nil || contentPattern.MatchString(p.body) }) {
		return commentsOnly(parts), nil
	}
	return parts, nil
}

// directivePattern matches a line such as "%YAML 1.2", which is an error anywhere but before a document.
var directivePattern = regexp.MustCompile(`(?m)^%[^#\n]*\n?`)

// commentsOnly takes parts that have no data, and returns those that have a comment.
func commentsOnly(parts []part) []part {
	var kept []part
	for _, p := range parts {
		if p.body = directivePattern.ReplaceAllString(p.body, ""); strings.Contains(p.marker+p.body, "#") {
			if comment, ends := strings.CutPrefix(p.marker, "..."); ends {
				p.marker = "---" + comment
			}
			kept = append(kept, p)
		}
	}
	return kept
}

// start returns the "---" that begins d, with any comment on its line, or "" if there is none.
func (d *document) start() string {
	if strings.HasPrefix(d.marker, "...") {
		return ""
	}
	return d.marker
}

// footer returns the comments after a resource that are not indented as a part of it.
func (d *document) footer() []*comment {
	return slices.DeleteFunc(slices.Clone(d.layout().comments), func(c *comment) bool {
		return c.at != nil || c.owner.parent != nil || c.text == ""
	})
}

// leftoverComments returns the comments that stay in a file after a resource has left it: its header and footer, or all of them.
func (d *document) leftoverComments(all bool) string {
	text, _ := cutHeader(d.body)
	comments := d.footer()
	if all {
		text, comments = "", d.layout().comments
	}
	for i, c := range comments {
		if text != "" && !all && (i == 0 || c.line > comments[i-1].line+1) {
			text = strings.TrimRight(text, "\n") + "\n\n"
		}
		text += c.text + "\n"
	}
	if strings.TrimSpace(text) == "" {
		return ""
	}
	return strings.Trim(text, "\n") + "\n"
}

var (
	leadingComments = regexp.MustCompile(`\A((?:[ \t]*(?:#.*)?\n)*[ \t]*\n)?(?:[ \t]*#.*\n)*`)
	licencePattern  = regexp.MustCompile(`(?i)copyright|©|\(c\)|licen[cs]e|rights reserved`)
)

// cutHeader splits off the comments at the top of a document that are not about its resource: those that a blank
// line sets apart from it, and a licence notice even without one.
func cutHeader(text string) (header, rest string) {
	m := leadingComments.FindStringSubmatch(text)
	if header = m[1]; licencePattern.MatchString(m[0][len(header):]) {
		header = m[0]
	}
	if strings.TrimSpace(header) == "" {
		return "", text
	}
	return header, text[len(header):]
}

// join returns the text of the file f with parts for its documents.
func (f *file) join(parts []part) (string, error) {
	var all []part
	for _, p := range parts {
		if p.item == nil {
			all = append(all, p)
		} else {
			all = append(all, slices.Concat(p.item.before, []part{p}, p.item.after)...)
		}
	}

	var out strings.Builder
	startsWithMarker := len(f.docs) > 1 && f.docs[0].body == ""
	open := false // a document has begun, so the next needs a marker
	for i, p := range all {
		if it := p.item; it != nil {
			var err error
			if p.body, err = it.render(i == len(all)-1); err != nil {
				return "", fmt.Errorf("%q: %w", it.ref, err)
			}
			if it.withoutHeader {
				_, p.body = cutHeader(p.body)
			}
			if it.origin != nil && it.origin.start() != "" && !isJSONFile(it.path) {
				p.marker = endLine(it.origin.marker)
			}
		}
		if p.marker+p.body == "" {
			continue
		}
		switch afterHeader := i > 0 && all[i-1].isHeader; {
		case p.marker != "" && p.marker != startMarker:
		case afterHeader && p.item != nil:
			p.marker = ""
			if !strings.HasSuffix(out.String(), "\n\n") {
				p.marker = "\n"
			}
		case out.Len() == 0 && !startsWithMarker:
			p.marker = ""
		case open || out.Len() == 0:
			p.marker = startMarker
		}
		text := p.marker + p.body
		if i < len(all)-1 {
			text = endLine(text)
		}
		out.WriteString(text)
		open = !strings.HasPrefix(p.marker, "...")
	}
	return out.String(), nil
}
