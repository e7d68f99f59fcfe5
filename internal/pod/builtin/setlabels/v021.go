package setlabels

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/pod/builtin/kptsdk"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// RunV021 is [Run] with the results of the catalog's image v0.2.1. The list's aliases must be as they were written.
//
// That image knows kinds by their names more than by their groups, leaves pod affinities alone, and fails on a null where a mapping
// belongs. In a workload's pod template it gives up at such a fault without a word.
func RunV021(list *krm.List) ([]krm.Finding, error) {
	labels, err := labelsV021(list.Config)
	if err != nil {
		return nil, err
	}
	var items []*yaml.Node
	for _, item := range list.Items {
		local, err := kptsdk.Optional(item, "metadata", "annotations", localConfigAnnotation)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", krm.RefOf(item), err)
		}
		if local == "" || local == "false" {
			items = append(items, item)
		}
	}
	if err := kptsdk.CheckSortable(list.Items); err != nil {
		return nil, err
	}
	switch ref := krm.RefOf(list.Config); {
	case len(items) == 0:
		return []krm.Finding{{Severity: krm.SeverityInfo, Message: "no resource to label"}}, nil
	case ref.Kind == "" || len(labels) == 0 && ref.Kind == "ConfigMap" && ref.Name == "function-input":
		return nil, errNoConfig
	case len(labels) == 0:
		return []krm.Finding{{Severity: krm.SeverityWarning, Message: "function config has no labels, so nothing changed"}}, nil
	}

	e := editorV021{editor: newEditor(list, labels)}
	for _, item := range items {
		if err := cmp.Or(e.label(item), e.fatal); err != nil {
			return nil, fmt.Errorf("%q: %w", krm.RefOf(item), err)
		}
	}
	if krm.Get(list.Config, "additionalLabelFields") != nil {
		e.warn(nil, "v0.2.1 ignores additionalLabelFields")
	}
	return append(e.warnings, e.report()...), nil
}

func labelsV021(config *yaml.Node) (labels map[string]string, err error) {
	if config == nil || krm.IsMapping(config) && len(config.Content) == 0 {
		return nil, nil
	}
	ref, err := kptsdk.RefOf(config)
	switch kind := kindOf(ref).GroupKind(); {
	case err != nil:
		return nil, fmt.Errorf("function config %w", err)
	case kind == schema.GroupKind{Group: "fn.kpt.dev", Kind: "SetLabels"}:
		var typed struct {
			Labels map[string]string `json:"labels"`
		}
		err = kptsdk.DecodeConfig(config, &typed)
		return typed.Labels, err
	case kind != schema.GroupKind{Kind: "ConfigMap"}:
		return nil, unknownConfig(ref)
	}
	data, err := kptsdk.Get(config, "data")
	switch {
	case data == nil:
		return nil, err
	case !krm.IsMapping(data):
		return nil, errors.New(`function config has data that is not a mapping; list the labels there, as "key: value"`)
	}
	// The image goes on with the other values if one is a list or a mapping.
	if err := data.Decode(&labels); labels == nil {
		return nil, fmt.Errorf("function config: %w", err)
	}
	return labels, nil
}

// kindOf returns the zero value for a malformed apiVersion, as the image does.
func kindOf(ref krm.Ref) schema.GroupVersionKind {
	version, err := schema.ParseGroupVersion(ref.APIVersion)
	if err != nil {
		return schema.GroupVersionKind{}
	}
	return version.WithKind(ref.Kind)
}

type editorV021 struct {
	*editor
	warnings []krm.Finding
	// fatal is the first fault that ends the image's process, even where it ignores errors.
	fatal error
}

func (e *editorV021) warn(resource *yaml.Node, message string) {
	e.warnings = append(e.warnings, krm.Finding{Severity: krm.SeverityWarning, Message: message, Resource: resource})
}

func (e *editorV021) label(r *yaml.Node) error {
	ref, err := kptsdk.RefOf(r)
	if err != nil {
		return err
	}
	// A part that is empty, on either side, matches any.
	got := kindOf(ref)
	is := func(group, version, kind string) bool {
		same := func(a, b string) bool { return a == "" || b == "" || a == b }
		return same(group, got.Group) && same(version, got.Version) && same(kind, got.Kind)
	}
	var (
		controller = is("", "v1", "ReplicationController")
		stateful   = is("apps", "", "StatefulSet")
		workload   = stateful || is("", "", "Deployment") || is("", "", "ReplicaSet") || is("", "", "DaemonSet")
		job        = is("batch", "", "Job")
		policy     = is("networking.k8s.io", "", "NetworkPolicy")
	)

	err = e.setAt(r, "metadata.labels", add)
	if controller || is("", "v1", "Service") {
		err = cmp.Or(err, e.setAt(r, "spec.selector", add))
	}
	if workload {
		err = cmp.Or(err, e.setAt(r, "spec.selector.matchLabels", add))
	} else if job || is("policy", "", "PodDisruptionBudget") {
		err = cmp.Or(err, e.setAt(r, "spec.selector.matchLabels", update))
	}
	if policy {
		err = cmp.Or(err, e.setAt(r, "spec.podSelector.matchLabels", update))
	}
	spec := e.child(r, "spec")
	if err != nil || spec == nil {
		return err
	}

	if controller || workload || job {
		if err := e.labelPod(e.child(spec, "template")); err != nil {
			e.warn(r, fmt.Sprintf("v0.2.1 leaves the rest of this resource unlabelled, as in spec.template, %v", err))
			return nil
		}
	}
	if is("batch", "", "CronJob") {
		err = e.labelJob(e.child(spec, "jobTemplate"))
	}
	if stateful {
		err = cmp.Or(err, e.labelClaims(spec))
	}
	if policy {
		err = cmp.Or(err, e.labelPeers(spec, "ingress", "from"), e.labelPeers(spec, "egress", "to"))
	}
	return err
}

func (e *editorV021) labelPod(template *yaml.Node) error {
	if err := e.setAt(template, "metadata.labels", add); err != nil {
		return err
	}
	spec := e.child(template, "spec")
	for _, constraint := range e.elements(spec, "topologySpreadConstraints") {
		if err := e.setAt(constraint, "labelSelector.matchLabels", update); err != nil {
			return err
		}
	}
	// The image looks for the terms of an affinity one level too high, where no valid pod has them. All that it does is trip over aliases.
	affinity := e.child(spec, "affinity")
	e.child(affinity, "podAffinity")
	e.child(affinity, "podAntiAffinity")
	return nil
}

func (e *editorV021) labelJob(template *yaml.Node) error {
	spec := e.child(template, "spec")
	if template != nil && spec == nil {
		return errors.New("spec.jobTemplate has no spec; fill it in")
	}
	return cmp.Or(e.setAt(template, "metadata.labels", add), e.setAt(spec, "selector.matchLabels", update), e.labelPod(e.child(spec, "template")))
}

func (e *editorV021) labelClaims(spec *yaml.Node) (err error) {
	const key = "volumeClaimTemplates"
	claims := e.elements(spec, key)
	if list := e.child(spec, key); list != nil && (list.Kind != yaml.SequenceNode || len(claims) != len(list.Content)) {
		return errors.New("spec." + key + " is not a list of mappings; fill it in or remove it")
	}
	for _, claim := range claims {
		err = cmp.Or(err, e.setAt(claim, "metadata.labels", add), e.setAt(claim, "selector.matchLabels", update))
	}
	return err
}

func (e *editorV021) labelPeers(spec *yaml.Node, direction, peers string) (err error) {
	for _, rule := range e.elements(spec, direction) {
		for _, peer := range e.elements(rule, peers) {
			err = cmp.Or(err, e.setAt(peer, "podSelector.matchLabels", update))
		}
	}
	return err
}

// child returns the value of a key, or nil if n is no mapping or lacks it.
func (e *editorV021) child(n *yaml.Node, key string) *yaml.Node {
	// The image reads a list as alternating keys and values.
	if len(krm.Elements(n))%2 == 1 {
		e.fatal = cmp.Or(e.fatal, fmt.Errorf("line %d: a list is where a mapping belongs; correct it", n.Line))
	}
	value, err := kptsdk.Get(n, key)
	if errors.Is(err, kptsdk.ErrAlias) {
		e.fatal = cmp.Or(e.fatal, err)
	}
	return value
}

// elements returns the list at a key, or nil unless all of its elements are mappings.
func (e *editorV021) elements(n *yaml.Node, key string) []*yaml.Node {
	elements := krm.Elements(e.child(n, key))
	for _, element := range elements {
		if !krm.IsMapping(element) {
			return nil
		}
	}
	return elements
}

// setAt sets the labels at a path below n, key by key until one fails. It leaves n alone if that is no mapping.
func (e *editorV021) setAt(n *yaml.Node, dotted string, m mode) error {
	if !krm.IsMapping(n) {
		if n != nil && n.Kind == yaml.SequenceNode && m == add {
			e.warn(nil, fmt.Sprintf("left the list on line %d, where a template belongs; v0.2.1 writes the labels into it as elements", n.Line))
		}
		return nil
	}
	path := strings.Split(dotted, ".")
	for _, key := range e.keys {
		old, err := kptsdk.Get(n, append(path, key)...)
		switch {
		case errors.Is(err, kptsdk.ErrAlias):
			e.fatal = cmp.Or(e.fatal, err)
			return err
		case err != nil:
			return err
		case old != nil && !kptsdk.IsString(old):
			return fmt.Errorf("%s.%s is not a string; quote it, or fill it in", dotted, key)
		case old == nil && m != add:
			continue
		}
		labels := n
		for _, field := range path {
			if krm.Child(labels, field) == nil {
				krm.Set(labels, field, krm.Mapping())
			}
			labels = krm.Child(labels, field)
		}
		if err := e.set(labels, key); err != nil {
			e.fatal = cmp.Or(e.fatal, err)
			return err
		}
	}
	return nil
}
