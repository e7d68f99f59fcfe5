package applyreplacements

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/resid"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/krm"
)

const (
	configAPIVersion = "fn.kpt.dev/v1alpha1"
	configKind       = "ApplyReplacements"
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
	if err != nil {
		return err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(r); err != nil {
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

// The decoder's errors are only text.
var (
	unknownField = regexp.MustCompile(`field (.*) not found in type types\.(\w+)`)
	wrongType    = regexp.MustCompile(`cannot unmarshal !!(.*) into (\[]|types|\w+)`)

	fieldsOf = map[string]string{
		"Replacement":    "a replacement has source or sourceValue, and targets",
		"SourceSelector": "a source has group, version, kind, name, namespace, fieldPath and options",
		"TargetSelector": "a target has select, reject, fieldPaths and options",
		"Selector":       "a selector has group, version, kind, name, namespace, labelSelector and annotationSelector",
		"FieldOptions":   "options are delimiter, index and create",
	}
	typeNames = map[string]string{"[]": "a list", "types": "a mapping", "string": "a string", "int": "a whole number", "bool": "true or false"}
)

func explain(err error) error {
	if m := unknownField.FindStringSubmatch(err.Error()); m != nil {
		return fmt.Errorf("has an unknown field %q; %s", m[1], fieldsOf[m[2]])
	}
	if m := wrongType.FindStringSubmatch(err.Error()); m != nil {
		return fmt.Errorf("has a value of the wrong type (%s); write %s there", m[1], typeNames[m[2]])
	}
	return fmt.Errorf("cannot be read: %q", err.Error())
}
