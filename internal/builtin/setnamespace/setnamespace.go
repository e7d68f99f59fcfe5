// Package setnamespace moves resources to another namespace. It takes the same
// configs as set-namespace in the kpt function catalog, and changes:
//
//   - metadata.namespace of built-in namespaced kinds, and of any other kind
//     that sets it and is not known to be cluster-scoped
//   - the name of a Namespace
//   - the namespace of a role binding's ServiceAccount subjects, of an
//     APIService's service and of a CRD's conversion webhook, where set
//   - depends-on references to the resources that it moved
//
// Resources marked as local config are left alone. With namespaceMatcher, only
// that namespace is replaced, whether a resource is in it now or was upstream.
package setnamespace

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/krm"
)

const (
	localConfigAnnotation = "config.kubernetes.io/local-config"
	dependsOnAnnotation   = "config.kubernetes.io/depends-on"
	defaultNamespace      = "default"

	// maxListed keeps the results of a large package from costing a third of the call.
	maxListed = 100
)

// Run edits the items of list and reports the changes. If it fails, it has
// changed nothing.
func Run(list *krm.List) ([]krm.Finding, error) {
	cfg, err := parseConfig(list.Config)
	if err != nil {
		return nil, err
	}
	resources, err := deployable(list.Items)
	if err != nil {
		return nil, err
	}
	if cfg.matcher == "" {
		if err := checkOneOrigin(resources); err != nil {
			return nil, err
		}
	}

	e := editor{config: cfg, moved: make(map[string]string)}
	for _, r := range resources {
		e.move(r)
		e.updateReferences(r)
	}
	// A resource may depend on one that comes after it.
	for _, r := range resources {
		e.updateDependsOn(r)
	}
	switch changes := len(e.findings); {
	case changes == 0 && cfg.matcher != "":
		e.findings = []krm.Finding{{Severity: krm.SeverityInfo, Message: fmt.Sprintf("nothing to move from namespace %q to %q", cfg.matcher, cfg.namespace)}}
	case changes == 0:
		e.findings = []krm.Finding{{Severity: krm.SeverityInfo, Message: fmt.Sprintf("nothing to move to namespace %q", cfg.namespace)}}
	case changes > maxListed:
		e.findings = append(e.findings[:maxListed], krm.Finding{Severity: krm.SeverityInfo, Message: fmt.Sprintf("and %d more changes", changes-maxListed)})
	}
	return append(warnings(cfg, resources), e.findings...), nil
}

// warnings covers what the catalog's function lets pass in silence. Packages
// rely on that, so none of it is an error.
func warnings(cfg config, resources []resource) []krm.Finding {
	var findings []krm.Finding
	if len(validation.IsDNS1123Label(cfg.namespace)) > 0 {
		findings = append(findings, krm.Finding{
			Severity: krm.SeverityWarning,
			Message:  fmt.Sprintf("a cluster will refuse the namespace %q; use up to 63 of a-z, 0-9 and -, with no - at either end", cfg.namespace),
		})
	}
	for _, r := range resources {
		if r.APIVersion == "v1" && r.Kind == "List" {
			findings = append(findings, krm.Finding{
				Severity: krm.SeverityWarning, Message: "the items of a List are not moved; make each a document of its own", Resource: r.node,
			})
		}
	}
	return findings
}

// A resource is an item with the identity that it had on input.
type resource struct {
	krm.Ref
	node       *yaml.Node
	namespaced bool
	origin     string
}

// deployable returns the items that are meant for a cluster.
func deployable(items []*yaml.Node) ([]resource, error) {
	resources := make([]resource, 0, len(items))
	for _, item := range items {
		if local := krm.Annotation(item, localConfigAnnotation); local != "" && local != "false" {
			continue
		}
		origin, err := originOf(item)
		if err != nil {
			return nil, err
		}
		ref := krm.RefOf(item)
		namespaced, known := openapi.IsNamespaceScoped(yaml.TypeMeta{APIVersion: ref.APIVersion, Kind: ref.Kind})
		if !known {
			namespaced = krm.Get(item, "metadata", "namespace") != nil
		}
		if namespaced && !krm.IsMapping(krm.Get(item, "metadata")) {
			return nil, fmt.Errorf("%q has no metadata; give it a metadata.name", ref)
		}
		resources = append(resources, resource{Ref: ref, node: item, namespaced: namespaced, origin: origin})
	}
	return resources, nil
}

func isNamespace(ref krm.Ref) bool {
	return ref.APIVersion == "v1" && ref.Kind == "Namespace"
}

type editor struct {
	config
	moved    map[string]string // from the old depends-on reference to the new
	findings []krm.Finding
}

func (e *editor) matches(current, origin string) bool {
	return e.matcher == "" || e.matcher == current || e.matcher == origin
}

// move changes the namespace that r is in, or that it defines.
func (e *editor) move(r resource) {
	metadata := krm.Get(r.node, "metadata")
	current := cmp.Or(r.Namespace, defaultNamespace)
	switch {
	case r.namespaced && e.matches(current, r.origin):
		e.set(r, metadata, "metadata", "namespace", e.namespace)
		reference := func(ns string) string { return r.Group() + "/namespaces/" + ns + "/" + r.Kind + "/" + r.Name }
		e.moved[reference(current)] = reference(e.namespace)
	case isNamespace(r.Ref) && r.Name != "" && e.matches(r.Name, r.origin):
		e.set(r, metadata, "metadata", "name", e.namespace)
		e.moved["/Namespace/"+r.Name] = "/Namespace/" + e.namespace
	}
}

// updateReferences changes the fields in which r names another's namespace.
func (e *editor) updateReferences(r resource) {
	update := func(parent *yaml.Node, path string) {
		if current := krm.Get(parent, "namespace"); current != nil && e.matches(cmp.Or(krm.Value(current), defaultNamespace), "") {
			e.set(r, parent, path, "namespace", e.namespace)
		}
	}
	updateAt := func(path ...string) { update(krm.Get(r.node, path...), strings.Join(path, ".")) }

	switch r.Group() + "/" + r.Kind {
	case "apiextensions.k8s.io/CustomResourceDefinition":
		updateAt("spec", "conversion", "webhook", "clientConfig", "service")
	case "apiregistration.k8s.io/APIService":
		updateAt("spec", "service")
	case "rbac.authorization.k8s.io/RoleBinding", "rbac.authorization.k8s.io/ClusterRoleBinding":
		for i, subject := range krm.Elements(krm.Get(r.node, "subjects")) {
			if krm.Value(subject, "kind") == "ServiceAccount" {
				update(subject, fmt.Sprintf("subjects[%d]", i))
			}
		}
	}
}

// updateDependsOn follows moved resources in a comma-separated annotation.
func (e *editor) updateDependsOn(r resource) {
	references := strings.Split(krm.Annotation(r.node, dependsOnAnnotation), ",")
	for i, padded := range references {
		old := strings.TrimSpace(padded)
		if updated, ok := e.moved[old]; ok {
			references[i] = strings.Replace(padded, old, updated, 1)
		}
	}
	e.set(r, krm.Get(r.node, "metadata", "annotations"), "metadata.annotations", dependsOnAnnotation, strings.Join(references, ","))
}

// set gives key a value in parent, the mapping at path in r, and reports it.
func (e *editor) set(r resource, parent *yaml.Node, path, key, value string) {
	current := krm.Value(parent, key)
	if current == value {
		return
	}
	node := krm.String(value)
	if old := krm.Get(parent, key); old != nil {
		node.HeadComment, node.LineComment, node.FootComment = old.HeadComment, old.LineComment, old.FootComment
		node.Style = cmp.Or(node.Style, old.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle))
	}
	krm.Set(parent, key, node)

	message := fmt.Sprintf("changed %q to %q", current, value)
	if current == "" {
		message = fmt.Sprintf("set to %q", value)
	}
	e.findings = append(e.findings, krm.Finding{Severity: krm.SeverityInfo, Message: message, Resource: r.node, Field: path + "." + key})
}
