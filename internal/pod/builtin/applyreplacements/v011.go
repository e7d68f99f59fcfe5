package applyreplacements

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/pod/builtin/kptsdk"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// RunV011 is [Run] with the results of the catalog's image v0.1.1. The list's
// aliases must be as they were written. Where that image passes over a likely
// mistake in silence, RunV011 does the same and warns.
func RunV011(list *krm.List) ([]krm.Finding, error) {
	e := newEditor(list)
	replacements, err := e.parseConfigV011(list.Config)
	if err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		if err := kptsdk.CheckAlone(item); err != nil {
			return nil, err
		}
	}
	if err := e.applyAll(replacements, v011{e}); err != nil {
		return nil, err
	}
	for i, item := range e.items {
		if e.edited[i] {
			if err := e.finishV011(item); err != nil {
				return nil, fmt.Errorf("after the replacements: %w", err)
			}
		}
	}
	if err := kptsdk.CheckSortable(e.items); err != nil {
		return nil, err
	}
	copy(list.Items, e.items)
	return e.findings, nil
}

// parseConfigV011 goes through JSON as the image does. It so ignores unknown
// fields and the case of names, and refuses a number in place of a string.
func (e *editor) parseConfigV011(n *yaml.Node) ([]replacement, error) {
	if err := checkKind(n); err != nil {
		return nil, err
	}
	var config struct{ Replacements []replacement }
	if err := kptsdk.DecodeConfig(n, &config); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return nil, fmt.Errorf("function config has a value of the wrong type (%s) in %s; correct it, or quote it if it is text", wrong.Value, wrong.Field)
		}
		return nil, err
	}
	for i, r := range config.Replacements {
		if r.Source == nil {
			return nil, fmt.Errorf("replacements[%d] has no source; name a resource, or call apply-replacements with no tag, which takes a sourceValue", i)
		}
		if err := r.checkTargets(); err != nil {
			return nil, fmt.Errorf("replacements[%d] %w", i, err)
		}
	}
	if _, err := parseConfig(n); err != nil {
		e.warn(nil, "v0.1.1 accepts this config, but %v", err)
	}
	return config.Replacements, nil
}

// v011 is the dialect of the image v0.1.1. Selectors and paths are literal, a
// path names one field at most, and that field takes the source's type.
type v011 struct{ *editor }

// sourceValue takes no copy: a target that overlaps the source changes what later targets get.
func (v011) sourceValue(field *yaml.Node) *yaml.Node { return field }

func (v011) matcher(t *target) (func([]identity) bool, error) {
	return func(ids []identity) bool {
		return slices.ContainsFunc(ids, func(id identity) bool {
			rejects := func(s *selector) bool { return s.identity != identity{} && s.names(id) }
			return t.Select.names(id) && !slices.ContainsFunc(t.Reject, rejects)
		})
	}, nil
}

// write skips a resource that lacks the field.
func (v v011) write(item *yaml.Node, path []string, value *yaml.Node, o options) error {
	var create yaml.Kind
	if o.Create {
		create = value.Kind
		if err := v.budget.grow(2 * nodeCost * len(path)); err != nil {
			return err
		}
	}
	field, err := v.lookup(item, path, create)
	if field == nil || err != nil {
		return err
	}
	if o.Delimiter != "" {
		if field.Kind != yaml.ScalarNode {
			return errDelimiter
		}
		spliced := *value
		spliced.Value = o.splice(field.Value, textOf(value))
		value = &spliced
	}
	if err := v.budget.copy(value); err != nil {
		return err
	}
	overwrite(field, value)
	return nil
}

// finishV011 checks a resource that may have changed, and makes it ready to encode.
func (e *editor) finishV011(item *yaml.Node) error {
	if !krm.IsMapping(item) {
		return errors.New("a resource has become a list or a plain value; give each target a fieldPath that is not empty")
	}
	if err := kptsdk.CheckAlone(item); err != nil {
		return err
	}
	// Expanding bounds the depth, and finds an alias that now refers to its own parent.
	if _, err := e.expander.Expand(item); err != nil {
		return err
	}
	e.fixTags(item, item)
	return nil
}

// fixTags turns a number, a boolean or a date into a string if splicing at a delimiter has made it invalid for its type.
// The image keeps the type, and so writes a value such as "!!int db:5432", which no parser reads.
func (e *editor) fixTags(item, n *yaml.Node) {
	if n.Kind != yaml.ScalarNode {
		for _, child := range n.Content {
			e.fixTags(item, child)
		}
		return
	}
	if !fitsTag(n) {
		e.warn(item, "wrote %q as a string, where v0.1.1 writes invalid YAML with the tag %s", n.Value, n.Tag)
		n.Tag, n.Style = yaml.NodeTagString, krm.String(n.Value).Style
	}
	n.Style = krm.SafeStyle(n)
}
