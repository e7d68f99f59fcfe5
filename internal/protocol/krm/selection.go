package krm

import (
	"fmt"
	"slices"
	"strconv"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// A Selector matches the resources that have all of its fields which are set. Values are compared exactly.
type Selector struct {
	APIVersion  string            `yaml:"apiVersion"`
	Kind        string            `yaml:"kind"`
	Name        string            `yaml:"name"`
	Namespace   string            `yaml:"namespace"`
	Labels      map[string]string `yaml:"labels"`
	Annotations map[string]string `yaml:"annotations"`
}

// IsEmpty reports whether s sets no field.
func (s Selector) IsEmpty() bool {
	return s.APIVersion+s.Kind+s.Name+s.Namespace == "" && len(s.Labels)+len(s.Annotations) == 0
}

func (s Selector) matches(resource *yaml.Node) bool {
	is := func(want, got string) bool { return want == "" || want == got }
	has := func(want map[string]string, field string) bool {
		for key, value := range want {
			if n := Get(resource, "metadata", field, key); n == nil || n.Value != value {
				return false
			}
		}
		return true
	}
	ref := RefOf(resource)
	return is(s.APIVersion, ref.APIVersion) && is(s.Kind, ref.Kind) && is(s.Name, ref.Name) && is(s.Namespace, ref.Namespace) &&
		has(s.Labels, "labels") && has(s.Annotations, "annotations")
}

// A Selection says which resources a function gets: those that match any selector of Match, or all if it has none, less those
// that match any of Exclude. As in kpt, an empty selector matches every resource and excludes none.
type Selection struct {
	Match   []Selector `yaml:"selectors"`
	Exclude []Selector `yaml:"exclude"`
}

// IsAll reports whether s has every resource, whatever they are.
func (s Selection) IsAll() bool {
	return (len(s.Match) == 0 || slices.ContainsFunc(s.Match, Selector.IsEmpty)) &&
		!slices.ContainsFunc(s.Exclude, func(e Selector) bool { return !e.IsEmpty() })
}

// Has reports whether s selects a resource.
func (s Selection) Has(resource *yaml.Node) bool {
	return (len(s.Match) == 0 || slices.ContainsFunc(s.Match, func(m Selector) bool { return m.matches(resource) })) &&
		!slices.ContainsFunc(s.Exclude, func(e Selector) bool { return !e.IsEmpty() && e.matches(resource) })
}

// placeAnnotation holds where a selected resource was among all, for as long as the function has it. The name is kpt's.
const placeAnnotation = "internal.config.kubernetes.io/kpt-resource-id"

// Narrow returns a ResourceList of the selected resources of input, which is as for [SetConfig]. merge puts the others back
// into the function's output, in their old order. New resources go last.
func (s Selection) Narrow(input []byte) (selected []byte, merge func(output []byte) ([]byte, error), err error) {
	if input, err = SetConfig(input, nil); err != nil {
		return nil, nil, err
	}
	all, err := ParseList(input)
	if err != nil {
		return nil, nil, err
	}
	narrow, places := List{Config: all.Config}, make([][]*yaml.Node, len(all.Items)+1)
	for i, item := range all.Items {
		if s.Has(item) {
			SetAnnotation(item, placeAnnotation, strconv.Itoa(i))
			narrow.Items = append(narrow.Items, item)
		} else {
			places[i] = []*yaml.Node{item}
		}
	}
	selected, err = narrow.Encode()
	return selected, func(output []byte) ([]byte, error) { return mergeInto(slices.Clone(places), output) }, err
}

// mergeInto adds each item of output to its place, or to the last one, and returns output with the items of all places.
func mergeInto(places [][]*yaml.Node, output []byte) ([]byte, error) {
	root, err := parseList(output)
	if err == nil {
		root, err = (&Expander{inPlace: true}).Expand(root)
	}
	if err != nil {
		return nil, fmt.Errorf("the function's output is not a ResourceList: %w", err)
	}
	for _, item := range Elements(Get(root, "items")) {
		i, err := strconv.Atoi(Annotation(item, placeAnnotation))
		if err != nil || i < 0 || i >= len(places) {
			i = len(places) - 1
		}
		places[i] = append(places[i], item)
		if annotations := Get(item, "metadata", "annotations"); Get(annotations, placeAnnotation) != nil {
			if Delete(annotations, placeAnnotation); len(annotations.Content) == 0 {
				Delete(Get(item, "metadata"), "annotations")
			}
		}
	}
	Set(root, "items", Sequence(slices.Concat(places...)...))
	return yaml.Marshal(root)
}
