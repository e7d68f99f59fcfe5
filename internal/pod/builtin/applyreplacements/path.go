package applyreplacements

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/utils"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

const (
	// lastElement is the part of a path that names the end of a list.
	lastElement  = "-"
	maxPathParts = 100
)

// splitPath splits at the dots that are neither escaped nor in brackets.
func splitPath(path string) []string {
	var parts []string
	for _, part := range utils.SmarterPathSplitter(path, ".") {
		if part = strings.TrimSpace(part); part != "" {
			parts = append(parts, part)
		}
	}
	return parts
}

// textOf returns the text of a scalar, or "" for nil or null.
func textOf(n *yaml.Node) string {
	if n == nil || yaml.IsYNodeTaggedNull(n) {
		return ""
	}
	return n.Value
}

// plain returns a scalar whose type a parser works out from its text.
func plain(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Value: text}
}

// An elementSelector is the part [key=value] of a path. With no key, it looks at the elements themselves.
type elementSelector struct{ key, value string }

func parseElementSelector(part string) (elementSelector, error) {
	key, value, ok := strings.Cut(part[1:len(part)-1], "=")
	if !ok {
		return elementSelector{}, fmt.Errorf("%q names no element; write [key=value], or leave the brackets off a key that has no dot", part)
	}
	return elementSelector{key, value}, nil
}

// compared returns the node of an element that the selector looks at, or nil.
func (s elementSelector) compared(element *yaml.Node) *yaml.Node {
	if s.key == "" {
		return element
	}
	return krm.Child(element, s.key)
}

// newElement returns an element in which the selector would look at value.
func (s elementSelector) newElement(value *yaml.Node) *yaml.Node {
	if s.key == "" {
		return value
	}
	return krm.Mapping(plain(s.key), value)
}

func errNotIn(part, container string) error {
	return fmt.Errorf("%q is looked for in a value that is not %s; correct the path, or reject the resource", part, container)
}

// lookup returns the one field that a path names, or nil. Each part is literal,
// and [key=value] is the first such element. If create is not 0, lookup adds
// missing keys and elements, and that is the kind of a new last key's value.
//
// Both dialects read sources with it, and v0.1.1 finds its targets with it too. Like kustomize, it follows no alias.
func (e *editor) lookup(n *yaml.Node, path []string, create yaml.Kind) (*yaml.Node, error) {
	for i, part := range path {
		err := e.budget.look(1 + len(n.Content))
		if err != nil {
			return nil, err
		}
		if _, notNumber := strconv.Atoi(part); notNumber == nil || part == lastElement || yaml.IsListIndex(part) {
			n, err = lookupElement(n, part, create != 0)
		} else {
			n, err = lookupKey(n, part, path[i+1:], create)
		}
		if n == nil || err != nil {
			return nil, err
		}
	}
	return n, nil
}

func lookupKey(n *yaml.Node, key string, rest []string, create yaml.Kind) (*yaml.Node, error) {
	switch value := krm.Child(n, key); {
	case yaml.IsYNodeTaggedNull(n):
		return nil, nil
	case !krm.IsMapping(n):
		return nil, errNotIn(key, "a mapping")
	case value != nil || create == 0:
		return value, nil
	case len(rest) > 0 && yaml.IsListIndex(rest[0]):
		create = yaml.SequenceNode
	case len(rest) > 0:
		create = yaml.MappingNode
	}
	value := &yaml.Node{Kind: create}
	n.Content = append(n.Content, plain(key), value)
	return value, nil
}

// lookupElement treats null as an empty list. An element that it adds to a null is never written out.
func lookupElement(n *yaml.Node, part string, create bool) (*yaml.Node, error) {
	if n.Kind != yaml.SequenceNode && !yaml.IsYNodeTaggedNull(n) {
		return nil, errNotIn(part, "a list")
	}
	if !yaml.IsListIndex(part) {
		switch index := position(n, part); {
		case index < 0:
			return nil, errors.New("the list has no such element; count from 0, and use - only for a list that is not empty")
		case index < len(n.Content):
			return n.Content[index], nil
		}
		return nil, nil
	}

	s, err := parseElementSelector(part)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(n.Content, func(element *yaml.Node) bool {
		compared := s.compared(element)
		return compared != nil && compared.Value == s.value
	}); i >= 0 {
		return n.Content[i], nil
	}
	if !create {
		return nil, nil
	}
	element := s.newElement(plain(s.value))
	n.Content = append(n.Content, element)
	return element, nil
}

// position returns the index in list that a number or lastElement stands for. It is negative for any other part.
func position(list *yaml.Node, part string) int {
	if part == lastElement {
		return len(list.Content) - 1
	}
	index, err := strconv.Atoi(part)
	if err != nil {
		return -1
	}
	return index
}
