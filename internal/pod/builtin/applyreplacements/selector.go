package applyreplacements

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/resid"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// An identity names a resource. In a selector, an empty field stands for any value.
type identity struct {
	Group     string `yaml:"group"`
	Version   string `yaml:"version"`
	Kind      string `yaml:"kind"`
	Name      string `yaml:"name"`
	Namespace string `yaml:"namespace"`
}

// fields lists what a selector compares.
func (id identity) fields() [5]string {
	return [5]string{id.Group, id.Version, id.Kind, id.Name, id.Namespace}
}

// names reports whether each field that id sets is exactly the resource's.
func (id identity) names(resource identity) bool {
	has := resource.fields()
	for i, want := range id.fields() {
		if want != "" && want != has[i] {
			return false
		}
	}
	return true
}

// identitiesOf returns the identity of a resource, and those that kustomize has
// recorded for it from before it was renamed or moved. A resource with no
// namespace counts as in the default one.
func identitiesOf(item *yaml.Node) ([]identity, error) {
	metadata := krm.Child(item, "metadata")
	now := identity{Kind: textOf(krm.Child(item, "kind")), Name: textOf(krm.Child(metadata, "name"))}
	now.Group, now.Version = resid.ParseGroupVersion(textOf(krm.Child(item, "apiVersion")))
	now.Namespace = cmp.Or(textOf(krm.Child(metadata, "namespace")), resid.DefaultNamespace)
	ids := []identity{now}

	const previous = "internal.config.kubernetes.io/previous"
	annotations := krm.Child(metadata, "annotations")
	if krm.Child(annotations, previous+"Names") == nil {
		return ids, nil
	}
	list := func(suffix string) []string {
		return strings.Split(textOf(krm.Child(annotations, previous+suffix)), ",")
	}
	names, namespaces, kinds := list("Names"), list("Namespaces"), list("Kinds")
	if len(namespaces) != len(names) || len(kinds) != len(names) {
		return nil, fmt.Errorf("the annotations %sNames, Namespaces and Kinds of %q differ in length; remove them", previous, krm.RefOf(item))
	}
	for i, name := range names {
		ids = append(ids, identity{now.Group, now.Version, kinds[i], name, cmp.Or(namespaces[i], resid.DefaultNamespace)})
	}
	return ids, nil
}

// acceptsLabels reports whether a resource's labels and annotations pass the
// target's select, and no reject that tests either.
func (t *target) acceptsLabels(item *yaml.Node) (bool, error) {
	if selected, err := t.Select.matchesLabels(item); err != nil || !selected {
		return false, err
	}
	for _, reject := range t.Reject {
		if reject == nil {
			return false, errors.New("an entry of reject is empty")
		}
		if reject.LabelSelector+reject.AnnotationSelector == "" {
			continue
		}
		if rejected, err := reject.matchesLabels(item); err != nil || rejected {
			return false, err
		}
	}
	return true, nil
}

func (s *selector) matchesLabels(item *yaml.Node) (bool, error) {
	if s.LabelSelector+s.AnnotationSelector == "" {
		return true, nil
	}
	// The library is shown only well-formed mappings, as it panics on some others.
	metadata := krm.Mapping()
	for _, key := range []string{"labels", "annotations"} {
		if values := krm.Child(krm.Child(item, "metadata"), key); krm.IsMapping(values) {
			krm.Set(metadata, key, values)
		}
	}
	resource := yaml.NewRNode(krm.Mapping(krm.String("metadata"), metadata))
	labelled, labelErr := resource.MatchesLabelSelector(s.LabelSelector)
	annotated, annotationErr := resource.MatchesAnnotationSelector(s.AnnotationSelector)
	return labelled && annotated, cmp.Or(labelErr, annotationErr)
}

// A pattern matches a whole value: its own text, or what it matches as a regular expression.
type pattern struct {
	text string
	re   *regexp.Regexp // nil if text is plain
}

// isPlain reports whether text stands only for itself. Dots alone make no regular
// expression, as names are full of them: app.config must not select app-config.
func isPlain(text string) bool {
	undotted := strings.ReplaceAll(text, ".", "")
	return regexp.QuoteMeta(undotted) == undotted
}

func compile(text string) (pattern, error) {
	if isPlain(text) {
		return pattern{text: text}, nil
	}
	// The text is checked alone, since one such as "a)|(b" would escape the anchors.
	if _, err := regexp.Compile(text); err != nil {
		return pattern{text: text}, err
	}
	re, err := regexp.Compile(`^(?:` + text + `)$`)
	return pattern{text, re}, err
}

func (p pattern) matches(value string) bool {
	return p.text == value || p.re != nil && p.re.MatchString(value)
}

// compile returns the test of an identity in which each field of id is a pattern.
func (id identity) compile() (func(identity) bool, error) {
	var patterns []pattern
	for _, text := range id.fields() {
		p, err := compile(text)
		if err != nil {
			return nil, fmt.Errorf("%w; correct select or reject", err)
		}
		patterns = append(patterns, p)
	}
	return func(resource identity) bool {
		for i, value := range resource.fields() {
			if patterns[i].text != "" && !patterns[i].matches(value) {
				return false
			}
		}
		return true
	}, nil
}

func (latest) matcher(t *target) (func([]identity) bool, error) {
	selects, err := t.Select.compile()
	if err != nil {
		return nil, err
	}
	var rejects []func(identity) bool
	for _, reject := range t.Reject {
		if reject.identity == (identity{}) {
			continue
		}
		test, err := reject.compile()
		if err != nil {
			return nil, err
		}
		rejects = append(rejects, test)
	}
	return func(ids []identity) bool {
		rejected := slices.ContainsFunc(rejects, func(test func(identity) bool) bool { return slices.ContainsFunc(ids, test) })
		return !rejected && slices.ContainsFunc(ids, selects)
	}, nil
}
