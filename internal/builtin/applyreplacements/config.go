package applyreplacements

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"
	"sigs.k8s.io/kustomize/kyaml/yaml"
	k8syaml "sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/internal/krm"
)

const (
	configAPIVersion = "fn.kpt.dev/v1alpha1"
	configKind       = "ApplyReplacements"

	knownFields = "a replacement has source or sourceValue, and targets; " +
		"a source has group, version, kind, name, namespace, fieldPath and options; " +
		"a target has select, reject, fieldPaths and options"
)

// parseConfig returns the replacements with their defaults filled in.
func parseConfig(n *yaml.Node) ([]types.Replacement, error) {
	if n == nil || krm.IsMapping(n) && len(n.Content) == 0 {
		return nil, fmt.Errorf("no function config; pass a %s %s", configAPIVersion, configKind)
	}
	if ref := krm.RefOf(n); ref.APIVersion != configAPIVersion || ref.Kind != configKind {
		return nil, fmt.Errorf("function config has apiVersion %q and kind %q; use a %s %s", ref.APIVersion, ref.Kind, configAPIVersion, configKind)
	}
	entries := krm.Get(n, "replacements")
	if entries == nil || !krm.IsNull(entries) && entries.Kind != yaml.SequenceNode {
		return nil, errors.New("function config has no list named replacements; put one beside kind")
	}
	replacements := make([]types.Replacement, len(entries.Content))
	for i, entry := range entries.Content {
		if err := decode(entry, &replacements[i]); err != nil {
			return nil, fmt.Errorf("replacements[%d] %w", i, err)
		}
	}
	return replacements, nil
}

// decode is strict, since a target whose fieldPaths is misspelt would have its
// name overwritten.
func decode(entry *yaml.Node, r *types.Replacement) error {
	text, err := yaml.Marshal(entry)
	if err == nil {
		err = k8syaml.UnmarshalStrict(text, r)
	}
	if err != nil {
		return explain(err)
	}
	switch {
	case (r.Source == nil) == (r.SourceValue == nil):
		return errors.New("needs either source or sourceValue; give one of them")
	case r.Source != nil && r.Source.IsEmpty():
		return errors.New("has a source that names no resource; give it a kind or a name")
	case r.Targets == nil:
		return errors.New("has no targets; list the resources and fields to write")
	}
	for i, target := range r.Targets {
		if target == nil || target.Select == nil {
			return fmt.Errorf("has no select in targets[%d]; name the resources, or write select: {} for all", i)
		}
		if len(target.FieldPaths) == 0 {
			target.FieldPaths = []string{types.DefaultReplacementFieldPath}
		}
		target.Options = cmp.Or(target.Options, new(types.FieldOptions))
		target.Reject = slices.DeleteFunc(target.Reject, func(s *types.Selector) bool { return s == nil })
		for _, s := range append([]*types.Selector{target.Select}, target.Reject...) {
			// As in a source, and in targets before they were regular expressions.
			if s.Namespace == resid.DefaultNamespace {
				s.Namespace += "|"
			}
		}
	}
	return nil
}

func explain(err error) error {
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := map[reflect.Kind]string{reflect.Slice: "a list", reflect.Struct: "a mapping", reflect.Int: "a whole number", reflect.Bool: "true or false"}
		return fmt.Errorf("has the wrong type of value in %s; write %s", cmp.Or(e.Field, "itself"), cmp.Or(want[e.Type.Kind()], "a string"))
	}
	if _, field, ok := strings.Cut(err.Error(), "unknown field "); ok {
		return fmt.Errorf("has an unknown field %s; check its spelling and indentation (%s)", field, knownFields)
	}
	return fmt.Errorf("cannot be read: %w", err)
}
