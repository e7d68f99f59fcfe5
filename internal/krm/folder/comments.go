package folder

import (
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// A commentSet holds lines of comment. Comments are compared by text and not
// by node, as each trip through a YAML library may hand one to a neighbour.
type commentSet map[string]bool

// commentsIn returns the comments in and below n.
func commentsIn(n *yaml.Node) commentSet {
	set := make(commentSet)
	var visit func(*yaml.Node)
	visit = func(n *yaml.Node) {
		for _, comment := range []string{n.HeadComment, n.LineComment, n.FootComment} {
			for line := range strings.Lines(comment) {
				set[strings.TrimSpace(line)] = true
			}
		}
		for _, child := range n.Content {
			visit(child)
		}
	}
	visit(n)
	return set
}

// has reports whether s holds every line of comment.
func (s commentSet) has(comment string) bool {
	for line := range strings.Lines(comment) {
		if line = strings.TrimSpace(line); line != "" && !s[line] {
			return false
		}
	}
	return true
}

// covers reports whether s holds every comment in and below n.
func (s commentSet) covers(n *yaml.Node) bool {
	for line := range commentsIn(n) {
		if !s.has(line) {
			return false
		}
	}
	return true
}

// pick returns the function's comment if it says something new, else the old.
func (s commentSet) pick(old, returned string) string {
	if s.has(returned) {
		return old
	}
	return returned
}
