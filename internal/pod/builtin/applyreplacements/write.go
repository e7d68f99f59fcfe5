package applyreplacements

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// latest is the dialect of the bare name. A target's path may have * and
// patterns, may lead into a string that holds YAML or JSON, and must name a field.
type latest struct{ *editor }

// sourceValue takes a copy, so that every target gets the same value even if one of them is the source.
func (latest) sourceValue(field *yaml.Node) *yaml.Node {
	value := yaml.CopyYNode(field)
	if value.Kind == yaml.ScalarNode && !fitsTag(value) {
		return krm.String(value.Value) // it is one part of a number or a date
	}
	return value
}

// fitsTag reports whether a scalar's text is valid for its type.
func fitsTag(n *yaml.Node) bool {
	return n.Tag == yaml.NodeTagString || n.Decode(new(any)) == nil
}

func (l latest) write(item *yaml.Node, path []string, value *yaml.Node, o options) error {
	switch {
	case len(path) == 0:
		return errors.New("the path is empty; name a field")
	case len(path) > maxPathParts:
		return fmt.Errorf("the path has more than %d parts; shorten it", maxPathParts)
	}
	w := writer{editor: l.editor, value: value, options: o}
	if err := w.descend(item, path); err != nil {
		return err
	}
	if w.written == 0 {
		return errors.New("the resource has no such field; correct the path, reject the resource, or set options.create")
	}
	return nil
}

// A writer puts one value in the fields that one path names.
type writer struct {
	*editor
	options
	value   *yaml.Node
	written int
}

// descend writes to the fields at path below n.
func (w *writer) descend(n *yaml.Node, path []string) error {
	if len(path) == 0 {
		return w.set(n)
	}
	if err := w.budget.look(1 + len(n.Content) + len(n.Value)); err != nil {
		return err
	}
	switch part := path[0]; {
	case krm.IsNull(n) && !w.Create:
		return nil
	case krm.IsNull(n) && (yaml.IsListIndex(part) || yaml.IsIdxNumber(part) || yaml.IsWildcard(part)):
		overwrite(n, krm.Sequence())
	case krm.IsNull(n):
		overwrite(n, krm.Mapping())
	case n.Kind == yaml.ScalarNode:
		return w.descendIntoText(n, path)
	}

	next, err := w.children(n, path[0])
	if err != nil {
		return err
	}
	for _, child := range next {
		if err := w.descend(child, path[1:]); err != nil {
			return err
		}
	}
	return nil
}

var errCreatePattern = errors.New("it is missing, and * or a regular expression cannot be created; give a plain value, or reject the resource")

// children returns what one part of a path names in a mapping or a list. A child that it creates is null.
func (w *writer) children(n *yaml.Node, part string) ([]*yaml.Node, error) {
	if krm.IsMapping(n) {
		if yaml.IsListIndex(part) || yaml.IsWildcard(part) {
			return nil, errNotIn(part, "a list")
		}
		switch value := krm.Child(n, part); {
		case value != nil:
			return []*yaml.Node{value}, nil
		case !w.Create:
			return nil, nil
		}
		n.Content = append(n.Content, krm.String(part))
		return w.add(n, plain(""))
	}

	switch index := position(n, part); {
	case yaml.IsListIndex(part):
		return w.elements(n, part)
	case yaml.IsWildcard(part) && len(n.Content) == 0 && w.Create:
		return nil, errCreatePattern
	case yaml.IsWildcard(part):
		return n.Content, nil
	case index < 0:
		return nil, fmt.Errorf("%q names no element of a list; write a number, [key=value] or *", part)
	case index < len(n.Content):
		return n.Content[index : index+1], nil
	case index == len(n.Content) && w.Create:
		return w.add(n, plain(""))
	case w.Create:
		return nil, fmt.Errorf("the list has %d elements, so only number %[1]d can be created; correct the path", len(n.Content))
	}
	return nil, nil
}

// elements returns all those whose whole value a [key=value] matches.
func (w *writer) elements(list *yaml.Node, part string) ([]*yaml.Node, error) {
	s, err := parseElementSelector(part)
	if err != nil {
		return nil, err
	}
	p, _ := compile(s.value) // what is no regular expression still matches its own text
	var found []*yaml.Node
	for _, element := range list.Content {
		if compared := s.compared(element); compared != nil && compared.Kind == yaml.ScalarNode && p.matches(compared.Value) {
			found = append(found, element)
		}
	}
	if len(found) > 0 || !w.Create {
		return found, nil
	}
	if !isPlain(s.value) {
		return nil, errCreatePattern
	}
	// The new element's key has the type that it has in the others, such as a port's number.
	model := plain("0")
	if s.key == "name" {
		model = krm.String("")
	}
	if len(list.Content) > 0 {
		model = cmp.Or(s.compared(list.Content[0]), model)
	}
	return w.add(list, s.newElement(typedLike(model, s.value)))
}

func (w *writer) add(parent, n *yaml.Node) ([]*yaml.Node, error) {
	parent.Content = append(parent.Content, n)
	return []*yaml.Node{n}, w.budget.grow(size(n) + nodeCost)
}

// set writes the value to one field. A field that holds a string goes on holding
// one, and a string is written as one unless typedLike says otherwise.
func (w *writer) set(field *yaml.Node) error {
	value := w.value
	if w.Delimiter != "" {
		if field.Kind != yaml.ScalarNode || value.Kind != yaml.ScalarNode {
			return errDelimiter
		}
		value = krm.String(w.splice(krm.Value(field), value.Value))
	}
	if err := w.budget.copy(value); err != nil {
		return err
	}
	w.written++

	switch {
	case field.Kind != yaml.ScalarNode || krm.IsNull(field):
		overwrite(field, value)
	case value.Kind != yaml.ScalarNode:
		return errors.New("it holds a plain value and the source is a list or a mapping; correct one of the paths")
	case field.ShortTag() == yaml.NodeTagString:
		if field.Value != value.Value {
			field.Value, field.Tag, field.Style = value.Value, yaml.NodeTagString, cmp.Or(field.Style, krm.String(value.Value).Style)
		}
	case value.ShortTag() == yaml.NodeTagString:
		overwrite(field, typedLike(field, value.Value))
	default:
		overwrite(field, value)
	}
	return nil
}

// typedLike returns text as a number or a boolean if model is one and no
// character is lost by that, and otherwise as a string. So a ConfigMap, whose
// values are all strings, can set replicas to 3, and "1.10" never becomes 1.1.
func typedLike(model *yaml.Node, text string) *yaml.Node {
	switch model.ShortTag() {
	case yaml.NodeTagInt, yaml.NodeTagFloat:
		if number, err := strconv.ParseFloat(text, 64); err == nil && decimal.MatchString(text) && strconv.FormatFloat(number, 'f', -1, 64) == text {
			return plain(text)
		}
	case yaml.NodeTagBool:
		if text == "true" || text == "false" {
			return plain(text)
		}
	}
	return krm.String(text)
}

// decimal leaves out NaN and the infinities, which Go also parses.
var decimal = regexp.MustCompile(`^-?[\d.]+$`)

// descendIntoText follows a path into a string that holds YAML or JSON, as a
// file in a ConfigMap does. The text keeps its format and the order of its keys.
func (w *writer) descendIntoText(n *yaml.Node, path []string) error {
	docs, err := krm.Parse([]byte(n.Value))
	if err != nil || len(docs) != 1 || docs[0].Content[0].Kind == yaml.ScalarNode {
		return errNotIn(path[0], "a list, a mapping, or the text of one")
	}
	doc, before := docs[0], w.written
	if doc.Content[0], err = w.expander.Expand(doc.Content[0]); err != nil {
		return err
	}
	if err := w.descend(doc.Content[0], path); err != nil || w.written == before {
		return err
	}
	if doc.Content[0], err = w.expander.Expand(doc.Content[0]); err != nil {
		return err
	}

	var text []byte
	if json.Valid([]byte(n.Value)) {
		text, err = encodeJSON(doc.Content[0], strings.Contains(strings.TrimSpace(n.Value), "\n"))
	} else {
		text, err = yaml.Marshal(doc)
	}
	if text = bytes.TrimSuffix(text, []byte("\n")); strings.HasSuffix(n.Value, "\n") {
		text = append(text, '\n')
	}
	if err != nil {
		return err
	}
	n.Value = string(text)
	return w.budget.copy(n)
}

func encodeJSON(n *yaml.Node, indent bool) ([]byte, error) {
	var loose, out bytes.Buffer
	if err := krm.WriteJSON(&loose, n, jsonValue); err != nil {
		return nil, err
	}
	if indent {
		err := json.Indent(&out, bytes.TrimSpace(loose.Bytes()), "", "  ")
		return out.Bytes(), err
	}
	err := json.Compact(&out, loose.Bytes())
	return out.Bytes(), err
}

// jsonValue keeps the spelling of numbers, which a Go value would lose.
func jsonValue(scalar *yaml.Node) (value any, err error) {
	switch tag := scalar.ShortTag(); {
	case tag == yaml.NodeTagString || tag == "!!timestamp":
		return scalar.Value, nil
	case json.Valid([]byte(scalar.Value)):
		return json.RawMessage(scalar.Value), nil
	}
	value = scalar.Value
	err = scalar.Decode(&value)
	return value, err
}
