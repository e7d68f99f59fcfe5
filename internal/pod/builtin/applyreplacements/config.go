package applyreplacements

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

const (
	configAPIVersion = "fn.kpt.dev/v1alpha1"
	configKind       = "ApplyReplacements"
	defaultPath      = "metadata.name"
)

// The bare name reads these types from YAML. The image reads them from JSON,
// which matches the names of fields in any case.
type (
	replacement struct {
		Source      *source   `yaml:"source"`
		SourceValue yaml.Node `json:"-"       yaml:"sourceValue"`
		Targets     []*target `yaml:"targets"`
	}
	source struct {
		identity  `yaml:",inline"`
		FieldPath string  `yaml:"fieldPath"`
		Options   options `yaml:"options"`
	}
	target struct {
		Select     *selector   `yaml:"select"`
		Reject     []*selector `yaml:"reject"`
		FieldPaths []string    `yaml:"fieldPaths"`
		Options    options     `yaml:"options"`
	}
	selector struct {
		identity           `yaml:",inline"`
		LabelSelector      string `yaml:"labelSelector"`
		AnnotationSelector string `yaml:"annotationSelector"`
	}
	options struct {
		Delimiter string `yaml:"delimiter"`
		Index     int    `yaml:"index"`
		Create    bool   `yaml:"create"`
		// Kustomize accepts an encoding, and does nothing with it.
		Encoding string `yaml:"encoding"`
	}
)

func checkKind(n *yaml.Node) error {
	if n == nil || krm.IsMapping(n) && len(n.Content) == 0 {
		return fmt.Errorf("no function config; pass a %s %s", configAPIVersion, configKind)
	}
	if ref := krm.RefOf(n); ref.APIVersion != configAPIVersion || ref.Kind != configKind {
		return fmt.Errorf("function config has apiVersion %q and kind %q; use a %s %s", ref.APIVersion, ref.Kind, configAPIVersion, configKind)
	}
	return nil
}

func parseConfig(n *yaml.Node) ([]replacement, error) {
	if err := checkKind(n); err != nil {
		return nil, err
	}
	entries := krm.Get(n, "replacements")
	if entries == nil || !krm.IsNull(entries) && entries.Kind != yaml.SequenceNode {
		return nil, errors.New("function config has no list named replacements; put one beside kind")
	}
	replacements := make([]replacement, len(entries.Content))
	for i, entry := range entries.Content {
		if err := replacements[i].decode(entry); err != nil {
			return nil, fmt.Errorf("replacements[%d] %w", i, err)
		}
	}
	return replacements, nil
}

// decode is strict, since a target whose fieldPaths is misspelt would have its
// name overwritten.
func (r *replacement) decode(entry *yaml.Node) error {
	text, err := yaml.Marshal(entry)
	if err != nil {
		return err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(r); err != nil {
		return explainDecodeError(err)
	}
	switch {
	case (r.Source == nil) == krm.IsNull(krm.Get(entry, "sourceValue")):
		return errors.New("needs either source or sourceValue; give one of them")
	case r.Source != nil && r.Source.identity == identity{}:
		return errors.New("has a source that names no resource; give it a kind or a name")
	}
	if err := r.checkTargets(); err != nil {
		return err
	}
	for _, t := range r.Targets {
		t.Reject = slices.DeleteFunc(t.Reject, func(s *selector) bool { return s == nil })
	}
	return nil
}

func (r *replacement) checkTargets() error {
	if r.Targets == nil {
		return errors.New("has no targets; list the resources and fields to write")
	}
	for i, t := range r.Targets {
		if t == nil || t.Select == nil {
			return fmt.Errorf("has no select in targets[%d]; name the resources, or write select: {} for all", i)
		}
	}
	return nil
}

// The YAML decoder's errors have no types, so these patterns recognise the two that have a fix.
var (
	unknownField = regexp.MustCompile(`field (.*) not found in type applyreplacements\.(\w+)`)
	wrongType    = regexp.MustCompile(`cannot unmarshal !!(.*) into (\[]|\w+)`)

	fieldsOf = map[string]string{
		"replacement": "a replacement has source or sourceValue, and targets",
		"source":      "a source has group, version, kind, name, namespace, fieldPath and options",
		"target":      "a target has select, reject, fieldPaths and options",
		"selector":    "a selector has group, version, kind, name, namespace, labelSelector and annotationSelector",
		"options":     "options are delimiter, index and create",
	}
	typeNames = map[string]string{"[]": "a list", "applyreplacements": "a mapping", "string": "a string", "int": "a whole number", "bool": "true or false"}
)

func explainDecodeError(err error) error {
	if m := unknownField.FindStringSubmatch(err.Error()); m != nil {
		return fmt.Errorf("has an unknown field %q; %s", m[1], fieldsOf[m[2]])
	}
	if m := wrongType.FindStringSubmatch(err.Error()); m != nil {
		return fmt.Errorf("has a value of the wrong type (%s); write %s there", m[1], typeNames[m[2]])
	}
	return fmt.Errorf("cannot be read: %q", err.Error())
}
