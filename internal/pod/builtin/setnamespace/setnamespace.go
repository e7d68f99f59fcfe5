// Package setnamespace moves resources to another namespace. It takes the same
// configs as set-namespace in the kpt function catalog, and changes:
//
//   - metadata.namespace of the kinds that Kubernetes or a CRD in the package
//     says are namespaced, and of any unknown kind that sets it
//   - the name of a Namespace
//   - the namespace of a role binding's ServiceAccount subjects, of an
//     APIService's service and of a CRD's conversion webhook, where set
//   - depends-on references to the resources that it moved
//
// Resources marked as local config are left alone. With namespaceMatcher, only
// that namespace is replaced, whether a resource is in it now or was upstream.
//
// That is [Run], the function under its bare name. [RunV041] gives the results
// of the catalog's image v0.4.1 instead.
package setnamespace

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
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
	cfg, warnings, err := parseConfig(list.Config)
	if err != nil {
		return nil, err
	}
	items := deployable(list.Items)
	resources, err := resourcesOf(items)
	if err != nil {
		return nil, err
	}
	if cfg.matcher == "" {
		if err := checkOneOrigin(resources); err != nil {
			return nil, err
		}
	}

	if err := list.Grow(growth(list, cfg.namespace)); err != nil {
		return nil, err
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
	return slices.Concat(warnings, duplicate(items, krm.SeverityWarning), nameWarning(cfg.namespace), e.report()), nil
}

// growth bounds what is built for a new namespace: a result and a reference for each of the resources and their subjects.
func growth(list *krm.List, namespace string) int {
	places := 0
	for _, item := range deployable(list.Items) {
		places += 2 + len(krm.Elements(krm.Get(item, "subjects"))) + strings.Count(krm.Annotation(item, dependsOnAnnotation), ",")
	}
	return 2 * places * len(namespace)
}

// report returns the changes, or a line to say that there were none.
func (e *editor) report() []krm.Finding {
	switch changes := len(e.findings); {
	case changes == 0 && e.matcher != "":
		return []krm.Finding{{Severity: krm.SeverityInfo, Message: fmt.Sprintf("nothing to move from namespace %q to %q", e.matcher, e.namespace)}}
	case changes == 0:
		return []krm.Finding{{Severity: krm.SeverityInfo, Message: fmt.Sprintf("nothing to move to namespace %q", e.namespace)}}
	case changes > maxListed:
		return append(e.findings[:maxListed], krm.Finding{Severity: krm.SeverityInfo, Message: fmt.Sprintf("and %d more changes", changes-maxListed)})
	}
	return e.findings
}

// nameWarning is no error, because packages use placeholders that a later function fills in.
func nameWarning(namespace string) []krm.Finding {
	if len(validation.IsDNS1123Label(namespace)) == 0 {
		return nil
	}
	return []krm.Finding{{
		Severity: krm.SeverityWarning,
		Message:  fmt.Sprintf("a cluster will refuse the namespace %q; use up to 63 of a-z, 0-9 and -, with no - at either end", namespace),
	}}
}

// duplicate reports the first resource that has the identity of another.
func duplicate(items []*yaml.Node, severity string) []krm.Finding {
	seen := make(map[krm.Ref]bool, len(items))
	for _, item := range items {
		ref := krm.RefOf(item)
		if seen[ref] && ref.Name != "" {
			return []krm.Finding{{Severity: severity, Message: "two resources now have this name and namespace; rename one", Resource: item}}
		}
		seen[ref] = true
	}
	return nil
}

// A resource is an item with the identity that it had on input.
type resource struct {
	krm.Ref
	node       *yaml.Node
	namespaced bool
	origin     string
}

// deployable returns the items that are meant for a cluster, with the items of each List in its place.
func deployable(items []*yaml.Node) []*yaml.Node {
	var found []*yaml.Node
	for _, item := range items {
		switch local := krm.Annotation(item, localConfigAnnotation); {
		case local != "" && local != "false":
		case krm.Value(item, "apiVersion") == "v1" && krm.Value(item, "kind") == "List":
			found = append(found, deployable(krm.Elements(krm.Get(item, "items")))...)
		default:
			found = append(found, item)
		}
	}
	return found
}

func resourcesOf(items []*yaml.Node) ([]resource, error) {
	resources, scopes := make([]resource, 0, len(items)), scopesOf(items)
	for _, item := range items {
		origin, err := originOf(item)
		if err != nil {
			return nil, err
		}
		ref := krm.RefOf(item)
		namespaced := scopes.namespaced(ref, item)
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
	annotation := krm.Annotation(r.node, dependsOnAnnotation)
	references := strings.Split(annotation, ",")
	for i, padded := range references {
		old := strings.TrimSpace(padded)
		if updated, ok := e.moved[old]; ok {
			references[i] = strings.Replace(padded, old, updated, 1)
		}
	}
	if updated := strings.Join(references, ","); updated != annotation {
		e.set(r, krm.Get(r.node, "metadata", "annotations"), "metadata.annotations", dependsOnAnnotation, updated)
	}
}

// set gives key a value in parent, the mapping at path in r, and reports it.
func (e *editor) set(r resource, parent *yaml.Node, path, key, value string) {
	current := krm.Value(parent, key)
	if current == value && krm.Get(parent, key).ShortTag() == yaml.NodeTagString {
		return
	}
	node := krm.String(value)
	if old := krm.Get(parent, key); old != nil {
		node.Anchor, node.HeadComment, node.LineComment, node.FootComment = old.Anchor, old.HeadComment, old.LineComment, old.FootComment
		node.Style = cmp.Or(node.Style, old.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle))
	}
	krm.Set(parent, key, node)

	message := fmt.Sprintf("changed %q to %q", current, value)
	if current == "" {
		message = fmt.Sprintf("set to %q", value)
	}
	e.findings = append(e.findings, krm.Finding{Severity: krm.SeverityInfo, Message: message, Resource: r.node, Field: path + "." + key})
}
