package applyreplacements

import (
	"errors"
	"fmt"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/utils"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/krm"
)

const maxPathParts = 100

// survey walks a path ahead of the filter and refuses what the filter would not
// survive. It returns a node for each field to write, which is not part of item
// if the field is yet to be created or is inside a string.
func (e *editor) survey(item *yaml.Node, path string, create bool) ([]*yaml.Node, error) {
	parts := utils.SmarterPathSplitter(path, ".")
	if len(parts) > maxPathParts {
		return nil, fmt.Errorf("the path has more than %d parts; shorten it", maxPathParts)
	}
	var created []*yaml.Node
	nodes := []*yaml.Node{item}
	for i, part := range parts {
		var next []*yaml.Node
		for _, n := range nodes {
			n, err := e.open(n, part, create)
			if err != nil {
				return nil, err
			}
			found := match(n, part)
			if len(found) == 0 && create {
				// The filter adds list elements until one gives it a match.
				if slices.ContainsFunc(parts, yaml.IsListIndex) && slices.ContainsFunc(parts[i:], isPattern) {
					return nil, errors.New("it is missing, and * or a regular expression cannot be created; give a plain value, or reject the resource")
				}
				created = append(created, new(yaml.Node))
				if err := e.budget.spend(2 * nodeCost * len(parts[i:])); err != nil {
					return nil, err
				}
			}
			next = append(next, found...)
		}
		nodes = next
	}
	return append(nodes, created...), nil
}

// open returns the list or mapping in which to look for part: n itself, or the
// YAML or JSON that n holds as text.
func (e *editor) open(n *yaml.Node, part string, create bool) (*yaml.Node, error) {
	if krm.IsNull(n) && create {
		n.Kind, n.Tag, n.Value = yaml.MappingNode, yaml.NodeTagMap, ""
		if yaml.IsListIndex(part) || yaml.IsIdxNumber(part) || yaml.IsWildcard(part) {
			n.Kind, n.Tag = yaml.SequenceNode, yaml.NodeTagSeq
		}
	}
	if err := e.budget.look(1 + len(n.Content) + len(n.Value)); err != nil || n.Kind != yaml.ScalarNode || krm.IsNull(n) {
		return n, err
	}
	docs, err := krm.Parse([]byte(n.Value))
	if err != nil || len(docs) != 1 || docs[0].Content[0].Kind == yaml.ScalarNode {
		return nil, fmt.Errorf("%q is looked for in a value that is not a list, a mapping, or the text of one; correct the path", part)
	}
	return e.expander.Expand(docs[0].Content[0])
}

// match returns the children of n that one part of a path names. It leaves
// errors for the filter to meet and report.
func match(n *yaml.Node, part string) []*yaml.Node {
	if n.Kind == yaml.ScalarNode {
		return nil
	}
	found, _ := yaml.NewRNode(n).Pipe(&yaml.PathMatcher{Path: []string{part}})
	return krm.Elements(found.YNode())
}

// isPattern reports whether a list element made from part would not match it.
func isPattern(part string) bool {
	if !yaml.IsListIndex(part) {
		return yaml.IsWildcard(part)
	}
	key, value, _ := yaml.SplitIndexNameValue(part) // a malformed part matches nothing
	element := yaml.NewScalarRNode(value).YNode()
	if key != "" {
		element = krm.Mapping(krm.String(key), element)
	}
	return len(match(krm.Sequence(element), part)) == 0
}
