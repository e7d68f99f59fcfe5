// Package applyreplacements copies values between the fields of resources. It
// takes the same config as apply-replacements in the kpt function catalog.
//
// Kustomize's replacement filter does the work, but one step at a time: read
// the source, select the targets, write one path of one resource. Left to run
// a whole config, it can recurse or double its output without end, and it has
// a worker's process to lose.
package applyreplacements

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/filters/replacement"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/krm"
)

// Run edits the items of list, and warns of targets that select nothing. If it
// fails, it has changed nothing.
func Run(list *krm.List) ([]krm.Finding, error) {
	replacements, err := parseConfig(list.Config)
	if err != nil {
		return nil, err
	}
	e := editor{items: make([]*yaml.Node, len(list.Items))}
	for i, item := range list.Items {
		e.items[i] = yaml.CopyYNode(item)
	}
	for i, r := range replacements {
		if err := e.apply(fmt.Sprintf("replacements[%d]", i), r); err != nil {
			return nil, err
		}
	}
	for i, item := range e.items {
		// This also restyles new values that the encoder would alter.
		if e.items[i], err = e.expander.Expand(item); err != nil {
			return nil, fmt.Errorf("%q after the replacements: %w", krm.RefOf(item), err)
		}
	}
	copy(list.Items, e.items)
	return e.findings, nil
}

type editor struct {
	items    []*yaml.Node
	findings []krm.Finding
	budget   budget
	expander krm.Expander
}

// apply makes the replacement that is at the place where in the config.
func (e *editor) apply(where string, r types.Replacement) error {
	value, err := e.read(r)
	if err != nil {
		return fmt.Errorf("%s.source: %w", where, err)
	}
	for i, target := range r.Targets {
		where := fmt.Sprintf("%s.targets[%d]", where, i)
		selected, err := e.selectedBy(target)
		if err != nil {
			return fmt.Errorf("%s: %w", where, err)
		}
		if len(selected) == 0 {
			e.findings = append(e.findings, krm.Finding{Severity: krm.SeverityWarning, Message: where + " selects no resource"})
		}
		for _, item := range selected {
			for _, path := range target.FieldPaths {
				if err := e.write(item, path, value, target.Options); err != nil {
					return fmt.Errorf("%s: %s of %q: %w", where, path, krm.RefOf(item), err)
				}
			}
		}
	}
	return nil
}

// The filter moves values only between resources. A carrier is a made-up one
// that takes a value from one step to the next.
const carrierName, carrierField = "fnfleet:carrier", "fnfleet:value"

var carrierID = resid.ResId{Namespace: carrierName}

func newCarrier() *yaml.Node {
	return krm.Mapping(krm.String("metadata"), krm.Mapping(krm.String("namespace"), krm.String(carrierName)))
}

// carry returns a target that adds carrierField to the resources it selects.
func carry(selector *types.Selector, reject ...*types.Selector) []*types.TargetSelector {
	return []*types.TargetSelector{{Select: selector, Reject: reject, FieldPaths: []string{carrierField}, Options: &types.FieldOptions{Create: true}}}
}

// read returns a copy of the value that r's source has now.
func (e *editor) read(r types.Replacement) (*yaml.Node, error) {
	if err := e.budget.look(len(e.items)); err != nil {
		return nil, err
	}
	carrier := newCarrier()
	// The filter gives a mapping the whole value, but a new field only its text.
	krm.Set(carrier, carrierField, krm.Mapping())
	r.Targets = carry(&types.Selector{ResId: carrierID})
	if err := filter(r, append(slices.Clip(e.items), carrier)...); err != nil {
		return nil, fmt.Errorf("%w; make it name one resource, and a value that the resource has", err)
	}
	value := krm.Get(carrier, carrierField)
	return value, e.budget.copy(value, 1)
}

// selectedBy has the filter mark shallow copies of the items.
func (e *editor) selectedBy(target *types.TargetSelector) ([]*yaml.Node, error) {
	if err := e.budget.look(len(e.items) * (1 + len(target.Reject))); err != nil {
		return nil, err
	}
	copies := make([]*yaml.Node, len(e.items))
	for i, item := range e.items {
		copies[i] = krm.Mapping(slices.Clip(item.Content)...)
	}
	if err := filter(types.Replacement{SourceValue: new(""), Targets: carry(target.Select, target.Reject...)}, copies...); err != nil {
		return nil, fmt.Errorf("%w; correct select or reject", err)
	}
	var selected []*yaml.Node
	for i, item := range e.items {
		if len(copies[i].Content) > len(item.Content) {
			selected = append(selected, item)
		}
	}
	return selected, nil
}

// write puts value in the fields of item that path names.
func (e *editor) write(item *yaml.Node, path string, value *yaml.Node, options *types.FieldOptions) error {
	fields, err := e.survey(item, path, options.Create)
	if err != nil {
		return err
	}
	if err := e.budget.copy(value, len(fields)); err != nil {
		return err
	}
	before := make([]yaml.Node, len(fields))
	for i, field := range fields {
		before[i] = *field
		if field.Kind != yaml.ScalarNode || value.Kind == yaml.ScalarNode {
			continue
		}
		// The filter would empty the field.
		if !krm.IsNull(field) {
			return errors.New("it holds a plain value and the source is a list or a mapping; correct one of the paths")
		}
		field.Kind = value.Kind
	}

	carrier := newCarrier()
	krm.Set(carrier, carrierField, value)
	err = filter(types.Replacement{
		Source:  &types.SourceSelector{ResId: carrierID, FieldPath: carrierField},
		Targets: []*types.TargetSelector{{Select: &types.Selector{}, Reject: []*types.Selector{{ResId: carrierID}}, FieldPaths: []string{path}, Options: options}},
	}, carrier, item)
	if err != nil {
		return fmt.Errorf("%w; correct the path or the options, reject the resource, or set options.create", err)
	}
	for i, field := range fields {
		mend(field, &before[i])
	}
	return nil
}

// mend gives a field that was overwritten its comments back, and a type that
// fits its value: a string stays one, a list or mapping takes the source's type,
// and anything else is read anew.
func mend(field, before *yaml.Node) {
	field.HeadComment, field.LineComment, field.FootComment = before.HeadComment, before.LineComment, before.FootComment
	switch {
	case field.Kind != yaml.ScalarNode || field.Value == before.Value:
	case before.Kind != yaml.ScalarNode && field.ShortTag() == yaml.NodeTagString:
		field.Style = krm.String(field.Value).Style
	case before.ShortTag() != yaml.NodeTagString:
		field.Tag, field.Style = "", 0
	case field.Style == 0:
		field.Style = krm.String(field.Value).Style
	}
}

// filter runs kustomize's filter, which panics on some paths and resources.
func filter(r types.Replacement, resources ...*yaml.Node) (err error) {
	defer func() {
		if recover() != nil {
			err = errors.New("a resource does not have the shape that this needs")
		}
	}()
	nodes := make([]*yaml.RNode, len(resources))
	for i, resource := range resources {
		nodes[i] = yaml.NewRNode(resource)
	}
	if _, err := (replacement.Filter{Replacements: []types.Replacement{r}}).Filter(nodes); err != nil {
		// The lines after the first are a printout of the resource.
		cause, _, _ := strings.Cut(err.Error(), "\n")
		return errors.New(strings.TrimSuffix(cause, ": node contents:"))
	}
	return nil
}
