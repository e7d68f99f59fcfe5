// Package setlabels is the built-in function that gives resources labels. It edits a list that is already parsed, and takes the
// same configs as set-labels in the kpt function catalog. It adds the labels to each resource, to the templates of workloads and
// to the selectors that must go on matching those. In other selectors it only changes the value of a key that is there.
//
// That is [Run], the function under its bare name. [RunV021] gives the results of the catalog's image v0.2.1 instead.
package setlabels

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

const localConfigAnnotation = "config.kubernetes.io/local-config"

// A mode says which labels a place gets.
type mode int

const (
	// add sets every label, and creates the place if it must.
	add mode = iota
	// update changes only the keys that the place has.
	update
	// follow changes only the keys whose value is the one that the pod template had, so a pod that selects itself still does.
	follow
)

// A place is a mapping of labels in a resource. In its path, "*" is each element of a list, and a key that ends in "?" is not created.
type place struct {
	path string
	mode mode
}

// podPlaces returns the places of the pod template at a path. Its own labels come last, as the others are compared with them.
func podPlaces(template string) []place {
	places := []place{{template + ".spec.topologySpreadConstraints.*.labelSelector.matchLabels", update}}
	for _, affinity := range []string{".spec.affinity.podAffinity", ".spec.affinity.podAntiAffinity"} {
		places = append(places,
			place{template + affinity + ".requiredDuringSchedulingIgnoredDuringExecution.*.labelSelector.matchLabels", follow},
			place{template + affinity + ".preferredDuringSchedulingIgnoredDuringExecution.*.podAffinityTerm.labelSelector.matchLabels", follow})
	}
	return append(places, place{template + "?.metadata.labels", add})
}

var (
	workload = append(podPlaces("spec.template"), place{"spec.selector.matchLabels", add})

	// placesByKind has the places besides metadata.labels, by GROUP/KIND.
	placesByKind = map[string][]place{
		"/Service":               {{"spec.selector", add}},
		"/ReplicationController": append(podPlaces("spec.template"), place{"spec.selector", add}),
		"apps/Deployment":        workload, "apps/ReplicaSet": workload, "apps/DaemonSet": workload,
		"extensions/Deployment": workload, "extensions/ReplicaSet": workload, "extensions/DaemonSet": workload,
		"apps/StatefulSet": slices.Concat(workload, []place{{"spec.volumeClaimTemplates.*.metadata.labels", add}}),
		"batch/Job":        append(podPlaces("spec.template"), place{"spec.selector.matchLabels", update}),
		"batch/CronJob": append(podPlaces("spec.jobTemplate.spec.template"),
			place{"spec.jobTemplate?.metadata.labels", add}, place{"spec.jobTemplate.spec.selector.matchLabels", update}),
		"policy/PodDisruptionBudget": {{"spec.selector.matchLabels", update}},
		"networking.k8s.io/NetworkPolicy": {
			{"spec.podSelector.matchLabels", update},
			{"spec.ingress.*.from.*.podSelector.matchLabels", update}, {"spec.egress.*.to.*.podSelector.matchLabels", update},
		},
	}
)

// Run labels the items of list, and reports how many values it set. If it fails, the items may be half changed.
func Run(list *krm.List) ([]krm.Finding, error) {
	labels, err := parseConfig(list.Config)
	if err != nil {
		return nil, err
	}
	e := newEditor(list, labels)
	if err := e.labelAll(list.Items); err != nil {
		return nil, err
	}
	return e.report(), nil
}

func parseConfig(config *yaml.Node) (map[string]string, error) {
	var field string
	switch ref := krm.RefOf(config); {
	case config == nil || krm.IsMapping(config) && len(config.Content) == 0:
		return nil, errNoConfig
	case ref.APIVersion == "v1" && ref.Kind == "ConfigMap":
		field = "data"
	case ref.Group() == "fn.kpt.dev" && ref.Kind == "SetLabels":
		if field = "labels"; len(krm.Elements(krm.Get(config, "additionalLabelFields"))) > 0 {
			return nil, errors.New("function config has additionalLabelFields, which only the images v0.1 have; remove it, or call such an image")
		}
	default:
		return nil, unknownConfig(ref)
	}
	fields := krm.Get(config, field)
	if !krm.IsMapping(fields) || len(fields.Content) == 0 {
		return nil, fmt.Errorf(`function config has no labels; list them under %s, as "key: value"`, field)
	}
	labels := make(map[string]string)
	for pair := range slices.Chunk(fields.Content, 2) {
		if pair[1].Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("function config has a list or mapping in %s.%s; set it to one value", field, pair[0].Value)
		}
		labels[pair[0].Value] = krm.Value(pair[1])
	}
	return labels, nil
}

var errNoConfig = errors.New("no function config; pass KEY=VALUE, or a ConfigMap with the labels under data")

func unknownConfig(ref krm.Ref) error {
	return fmt.Errorf("function config has apiVersion %q and kind %q; use a v1 ConfigMap or a fn.kpt.dev/v1alpha1 SetLabels", ref.APIVersion, ref.Kind)
}

type editor struct {
	list    *krm.List
	labels  map[string]string
	keys    []string // sorted
	changed int
}

func newEditor(list *krm.List, labels map[string]string) *editor {
	return &editor{list: list, labels: labels, keys: slices.Sorted(maps.Keys(labels))}
}

func (e *editor) labelAll(items []*yaml.Node) error {
	for _, item := range items {
		var err error
		switch ref, local := krm.RefOf(item), krm.Annotation(item, localConfigAnnotation); {
		case local != "" && local != "false" || !krm.IsMapping(item):
		case ref.APIVersion == "v1" && ref.Kind == "List":
			err = e.labelAll(krm.Elements(krm.Get(item, "items")))
		default:
			for _, p := range append([]place{{"metadata.labels", add}}, placesByKind[ref.Group()+"/"+ref.Kind]...) {
				if err := e.visit(item, item, strings.Split(p.path, "."), 0, p.mode); err != nil {
					return fmt.Errorf("%q: %w", ref, err)
				}
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// visit sets the labels at path in a resource. n is the node that the first depth elements of path lead to.
func (e *editor) visit(resource, n *yaml.Node, path []string, depth int, m mode) error {
	at := func() string { return strings.ReplaceAll(strings.Join(path[:depth], "."), "?", "") }
	switch {
	case krm.IsNull(n):
		return nil
	case depth < len(path) && path[depth] == "*":
		if n.Kind != yaml.SequenceNode {
			return fmt.Errorf("%s is not a list; correct it", at())
		}
		for _, element := range n.Content {
			if err := e.visit(resource, element, path, depth+1, m); err != nil {
				return err
			}
		}
		return nil
	case !krm.IsMapping(n):
		return fmt.Errorf("%s is not a mapping; correct it", at())
	case depth == len(path):
		return e.setAll(resource, n, path, m)
	}
	key := strings.TrimSuffix(path[depth], "?")
	mustExist := func(element string) bool { return element == "*" || strings.HasSuffix(element, "?") }
	if old := krm.Get(n, key); krm.IsNull(old) && m == add && !slices.ContainsFunc(path[depth:], mustExist) {
		created := krm.Mapping()
		if krm.Set(n, key, created); old != nil {
			created.HeadComment, created.FootComment = old.LineComment, old.FootComment
		}
	}
	return e.visit(resource, krm.Get(n, key), path, depth+1, m)
}

func (e *editor) setAll(resource, labels *yaml.Node, path []string, m mode) error {
	for _, key := range e.keys {
		old := krm.Get(labels, key)
		if m == follow {
			template := path[:slices.Index(path, "template")+1]
			if own := krm.Get(krm.Get(resource, template...), "metadata", "labels", key); own == nil || own.Value != krm.Value(old) {
				continue
			}
		}
		if old == nil && m != add {
			continue
		}
		if err := e.set(labels, key); err != nil {
			return err
		}
	}
	return nil
}

// labelSize is about how many bytes of memory a label takes, besides its text.
const labelSize = 400

// set gives a mapping the label with this key, as a string. The comments and any anchor of an old value stay.
func (e *editor) set(labels *yaml.Node, key string) error {
	value, old := krm.String(e.labels[key]), krm.Child(labels, key)
	switch {
	case old == nil:
		if len(labels.Content) == 0 {
			labels.Style = 0 // it was {}
		}
		labels.Content = append(labels.Content, krm.String(key), value)
	case old.Value == value.Value && old.ShortTag() == yaml.NodeTagString && (old.Style != 0 || value.Style == 0):
		return nil
	default:
		old.Kind, old.Tag, old.Value, old.Style, old.Content = value.Kind, value.Tag, value.Value, value.Style, nil
	}
	e.changed++
	return e.list.Grow(labelSize + len(key) + len(value.Value))
}

// report says how many values changed. A label that a cluster refuses is only a warning, because packages use placeholders that a
// later function fills in.
func (e *editor) report() []krm.Finding {
	var findings []krm.Finding
	for _, key := range e.keys {
		if faults := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(e.labels[key])...); len(faults) > 0 {
			findings = append(findings, krm.Finding{Severity: krm.SeverityWarning, Message: fmt.Sprintf(
				"a cluster will refuse the label %q; use up to 63 of a-z, A-Z, 0-9, -, _ and . in its name and its value", key+"="+e.labels[key])})
		}
	}
	return append(findings, krm.Finding{Severity: krm.SeverityInfo, Message: fmt.Sprintf("labels added or changed: %d", e.changed)})
}
