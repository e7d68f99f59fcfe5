// Package applyreplacements is the built-in function that copies values between the fields of resources. It edits a list
// that is already parsed, and takes the same config as apply-replacements in the kpt function catalog.
//
// [Run] is the function under its bare name, with the syntax of today's
// kustomize. [RunV011] gives the results of the catalog's image v0.1.1, whose
// kustomize is older. They share the order of the work, the reading of a source
// and the selection of resources. Each has its own way to write a field.
package applyreplacements

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// Run edits the items of list, and warns of targets that select nothing. If it
// fails, it has changed nothing.
func Run(list *krm.List) ([]krm.Finding, error) {
	replacements, err := parseConfig(list.Config)
	if err != nil {
		return nil, err
	}
	e := newEditor(list)
	if err := e.applyAll(replacements, latest{e}); err != nil {
		return nil, err
	}
	for i, item := range e.items {
		if !e.edited[i] {
			continue
		}
		// Expanding bounds the depth, and restyles new values that the encoder would alter.
		if e.items[i], err = e.expander.Expand(item); err != nil {
			return nil, fmt.Errorf("%q after the replacements: %w", krm.RefOf(item), err)
		}
	}
	copy(list.Items, e.items)
	return e.findings, nil
}

// A dialect is what differs between the bare name and an image's version.
type dialect interface {
	// sourceValue returns the value that a replacement writes to all its targets, given the field of its source.
	sourceValue(field *yaml.Node) *yaml.Node
	// matcher returns the test of a resource's identities for a target's select and reject.
	matcher(t *target) (func(ids []identity) bool, error)
	// write puts value in the fields of item that path names.
	write(item *yaml.Node, path []string, value *yaml.Node, o options) error
}

// An editor holds the resources of one call. Unless the list is disposable, it
// copies each before the first change, so that a call that fails leaves its input as it was.
type editor struct {
	items    []*yaml.Node
	edited   []bool
	findings []krm.Finding
	budget   budget
	expander krm.Expander
}

func newEditor(list *krm.List) *editor {
	items := list.Items
	if !list.IsDisposable {
		items = slices.Clone(items)
	}
	return &editor{items: items, edited: make([]bool, len(list.Items)), budget: budget{list: list}}
}

// writable returns the item at an index, ready to be changed.
func (e *editor) writable(i int) *yaml.Node {
	if !e.edited[i] && !e.budget.list.IsDisposable {
		e.items[i] = yaml.CopyYNode(e.items[i])
	}
	e.edited[i] = true
	return e.items[i]
}

func (e *editor) warn(resource *yaml.Node, format string, args ...any) {
	e.findings = append(e.findings, krm.Finding{Severity: krm.SeverityWarning, Message: fmt.Sprintf(format, args...), Resource: resource})
}

func (e *editor) applyAll(replacements []replacement, d dialect) error {
	for i, r := range replacements {
		value := &r.SourceValue
		if r.Source != nil {
			field, err := e.read(r.Source)
			if err != nil {
				return fmt.Errorf("replacements[%d].source: %w", i, err)
			}
			if err := e.budget.copy(field); err != nil {
				return err
			}
			value = d.sourceValue(field)
		}
		for j, t := range r.Targets {
			where := fmt.Sprintf("replacements[%d].targets[%d]", i, j)
			switch selected, err := e.apply(t, value, d); {
			case err != nil:
				return fmt.Errorf("%s: %w", where, err)
			case selected == 0:
				e.warn(nil, "%s selects no resource", where)
			}
		}
	}
	return nil
}

// apply writes value to one target, and returns how many resources that selects.
func (e *editor) apply(t *target, value *yaml.Node, d dialect) (selected int, err error) {
	if err := e.budget.look(len(e.items) * (1 + len(t.Reject))); err != nil {
		return 0, err
	}
	matches, err := d.matcher(t)
	if err != nil {
		return 0, err
	}
	paths := t.FieldPaths
	if len(paths) == 0 {
		paths = []string{defaultPath}
	}
	for i, item := range e.items {
		ids, err := identitiesOf(item)
		if err != nil {
			return 0, err
		}
		labelled, err := t.acceptsLabels(item)
		if err != nil {
			return 0, fmt.Errorf("%w; correct the labelSelector or annotationSelector", err)
		}
		if !labelled || !matches(ids) {
			continue
		}
		selected++
		for _, path := range paths {
			if err := d.write(e.writable(i), splitPath(path), value, t.Options); err != nil {
				return 0, fmt.Errorf("%s of %q: %w", path, krm.RefOf(item), err)
			}
		}
	}
	return selected, nil
}

// read returns the field that a source names or, with a delimiter, a copy that holds one part of it.
func (e *editor) read(s *source) (*yaml.Node, error) {
	if err := e.budget.look(len(e.items)); err != nil {
		return nil, err
	}
	found := -1
	for i, item := range e.items {
		switch ids, err := identitiesOf(item); {
		case err != nil:
			return nil, err
		case !slices.ContainsFunc(ids, s.names):
		case found >= 0:
			return nil, fmt.Errorf("it names both %q and %q; add the kind, name or namespace of one", krm.RefOf(e.items[found]), krm.RefOf(item))
		default:
			found = i
		}
	}
	if found < 0 {
		return nil, errors.New("it names no resource of the package; correct its kind, name or namespace")
	}

	item, path := e.writable(found), cmp.Or(s.FieldPath, defaultPath)
	field, err := e.lookup(item, splitPath(path), 0)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s of %q: %w", path, krm.RefOf(item), err)
	case field == nil || yaml.IsYNodeNilOrEmpty(field):
		return nil, fmt.Errorf("%s of %q is missing or empty; correct the fieldPath", path, krm.RefOf(item))
	case s.Options.Delimiter == "":
		return field, nil
	case field.Kind != yaml.ScalarNode:
		return nil, errDelimiter
	}
	parts := strings.Split(field.Value, s.Options.Delimiter)
	if s.Options.Index < 0 || s.Options.Index >= len(parts) {
		return nil, fmt.Errorf("%s of %q has %d parts, and options.index is %d; count from 0", path, krm.RefOf(item), len(parts), s.Options.Index)
	}
	part := *field
	part.Value = parts[s.Options.Index]
	return &part, nil
}

var errDelimiter = errors.New("a list or a mapping has no parts; remove options.delimiter, or name a plain value")

// splice returns whole with its part at the index replaced. An index before the
// first part adds a prefix, and one after the last a suffix.
func (o options) splice(whole, part string) string {
	parts := strings.Split(whole, o.Delimiter)
	switch {
	case o.Index < 0:
		return part + o.Delimiter + whole
	case o.Index >= len(parts):
		return whole + o.Delimiter + part
	}
	parts[o.Index] = part
	return strings.Join(parts, o.Delimiter)
}

// overwrite makes field a copy of value. The comments belong to the place, and stay.
func overwrite(field, value *yaml.Node) {
	old := *field
	*field = *yaml.CopyYNode(value)
	field.HeadComment, field.LineComment, field.FootComment = old.HeadComment, old.LineComment, old.FootComment
	if field.Kind != yaml.ScalarNode && field.LineComment != "" {
		// A block has no line of its own, and the encoder would drop the comment or move it to another field.
		field.Style |= yaml.FlowStyle
		spellNulls(field)
	}
}

// spellNulls writes out each null that is left blank, which in flow style the encoder would make an empty string.
func spellNulls(n *yaml.Node) {
	if krm.IsNull(n) && n.Value == "" {
		n.Value = "null"
	}
	for _, child := range n.Content {
		spellNulls(child)
	}
}

// A budget bounds the work of one call, counted in bytes of memory. It allows
// some 800,000 copied values, or eight million looks at a resource or a field.
type budget struct {
	spent int
	list  *krm.List
}

const (
	maxSpent = 128 << 20
	nodeCost = 160
	lookCost = 16
)

func (b *budget) look(times int) error {
	return b.spend(times * lookCost)
}

func (b *budget) copy(value *yaml.Node) error {
	return b.grow(size(value))
}

// grow spends bytes that stay in the list, and so also count towards the list's own limit.
func (b *budget) grow(bytes int) error {
	return cmp.Or(b.spend(bytes), b.list.Grow(bytes))
}

func (b *budget) spend(cost int) error {
	if b.spent += cost; b.spent > maxSpent {
		return errors.New("the replacements are too much work for one call; copy no value into itself, or split the config")
	}
	return nil
}

func size(n *yaml.Node) int {
	sum := nodeCost + len(n.Value) + len(n.HeadComment) + len(n.LineComment) + len(n.FootComment)
	for _, child := range n.Content {
		sum += size(child)
	}
	return sum
}
