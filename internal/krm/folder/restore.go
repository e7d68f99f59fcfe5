package folder

import (
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// A printout is a tree, its text, and the tree that the text parses to. The
// two trees have the same shape; the first has the positions of the user's
// document and the second those of the text.
type printout struct {
	source *yaml.Node
	text   string
	parsed *yaml.Node
}

// A passage is the text from one key or list element to the next.
type passage struct {
	origin int    // its line in the user's document, 0 if new, or endOfDocument
	shift  int    // how much further the user indents here than the text does
	above  string // the blank lines and comments before it
	body   string
}

const endOfDocument = -1

// restore undoes what the encoder did to the user's layout: blank lines,
// indentation, aligned comments, folded lines. It is a three-way merge of the
// original text and the encoder's printouts of it before and after the change.
// Where those two agree the original is kept.
//
// It goes by lines and not by syntax, so the caller must check the result.
func restore(original, before, after printout) string {
	originals, befores := byOrigin(original.passages()), byOrigin(before.passages())
	var out strings.Builder
	for _, p := range after.passages() {
		above, body := indent(p.above, p.shift), indent(p.body, p.shift)
		if o, ok := originals[p.origin]; ok {
			if p.above == befores[p.origin].above {
				above = o.above
			}
			if p.body == befores[p.origin].body {
				body = o.body
			}
		}
		out.WriteString(above)
		out.WriteString(body)
	}
	return out.String()
}

func byOrigin(passages []passage) map[int]passage {
	m := make(map[int]passage, len(passages))
	for _, p := range passages {
		m[p.origin] = p
	}
	return m
}

// passages cuts up the text.
func (p printout) passages() []passage {
	lines := slices.Collect(strings.Lines(p.text))
	starts := map[int]passage{len(lines): {origin: endOfDocument}}
	findStarts(p.source.Content[0], p.parsed.Content[0], 0, starts)

	var passages []passage
	from := 0
	for _, start := range slices.Sorted(maps.Keys(starts)) {
		to := min(start, len(lines))
		cut := to
		for cut > from && isFiller(lines[cut-1]) {
			cut--
		}
		if len(passages) == 0 {
			cut = 0
		} else {
			passages[len(passages)-1].body = strings.Join(lines[from:cut], "")
		}
		next := starts[start]
		next.above = strings.Join(lines[cut:to], "")
		passages = append(passages, next)
		from = to
	}
	return passages
}

// findStarts records, by line from 0, where the entries below a node begin.
func findStarts(source, parsed *yaml.Node, shift int, starts map[int]passage) {
	if !isBlock(parsed) || len(source.Content) != len(parsed.Content) {
		return
	}
	step := 1
	if parsed.Kind == yaml.MappingNode {
		step = 2
	}
	// New entries line up with their old siblings.
	for i := 0; i < len(source.Content); i += step {
		if source.Content[i].Line > 0 {
			shift = source.Content[i].Column - parsed.Content[i].Column
			break
		}
	}
	for i := range source.Content {
		if i%step == 0 {
			starts[parsed.Content[i].Line-1] = passage{origin: source.Content[i].Line, shift: shift}
		}
		findStarts(source.Content[i], parsed.Content[i], shift, starts)
	}
}

func isFiller(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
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
