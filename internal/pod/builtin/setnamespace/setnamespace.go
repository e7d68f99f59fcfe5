// Package setnamespace is the built-in function that moves resources to another namespace. It edits a list that is
// already parsed, takes the same configs as set-namespace in the kpt function catalog, and changes:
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
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/xrash/smetrics"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

const (
	localConfigAnnotation = "config.kubernetes.io/local-config"
	dependsOnAnnotation   = "config.kubernetes.io/depends-on"
	defaultNamespace      = "default"

	// maxListed is the most changes that are reported one by one. Listing all would take a third of a large call's time.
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

// growth returns the most bytes that a call can add: the namespace, in a result and a reference, for each place that may get it.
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

// nameWarning warns of an invalid namespace. That is not an error, because packages use placeholders that a later function fills in.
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

// packageContext is the name of the ConfigMap in which kpt records the name of
// a package.
const packageContext = "kptfile.kpt.dev"

const (
	namespaceKey = "namespace"
	matcherKey   = "namespaceMatcher"
)

type config struct {
	namespace string
	matcher   string // the only namespace to replace, or "" for all
}

// configFields returns the path of the mapping that holds a config's settings.
func configFields(n *yaml.Node) ([]string, error) {
	switch ref := krm.RefOf(n); {
	case n == nil || krm.IsMapping(n) && len(n.Content) == 0:
		return nil, errors.New("no function config; pass namespace=NAME, or a ConfigMap with data.namespace")
	case ref.APIVersion == "v1" && ref.Kind == "ConfigMap":
		return []string{"data"}, nil
	case ref.APIVersion == "fn.kpt.dev/v1alpha1" && ref.Kind == "SetNamespace":
		return nil, nil
	default:
		return nil, fmt.Errorf("function config has apiVersion %q and kind %q; use a v1 ConfigMap or a fn.kpt.dev/v1alpha1 SetNamespace",
			ref.APIVersion, ref.Kind)
	}
}

// parseConfig returns the settings, and warnings of the keys that it ignores.
func parseConfig(n *yaml.Node) (config, []krm.Finding, error) {
	path, err := configFields(n)
	if err != nil {
		return config{}, nil, err
	}
	fields, key, prefix := krm.Get(n, path...), namespaceKey, ""
	isContext := len(path) > 0 && krm.RefOf(n).Name == packageContext
	if isContext && krm.Value(fields, key) == "" {
		key = "name"
	}

	// Taking a misplaced, misspelt or malformed matcher for none would move every resource.
	if len(path) > 0 {
		prefix = "data."
		if krm.Get(n, matcherKey) != nil {
			return config{}, nil, fmt.Errorf("function config has %s beside data; indent it under data", matcherKey)
		}
	}
	warnings, err := checkKeys(fields, prefix, isContext)
	if err != nil {
		return config{}, nil, err
	}
	matcher := krm.Get(fields, matcherKey)
	if matcher != nil && matcher.Kind != yaml.ScalarNode {
		return config{}, nil, fmt.Errorf("function config has a list or mapping in %s%s; set it to one namespace", prefix, matcherKey)
	}
	c := config{namespace: krm.Value(fields, key), matcher: krm.Value(matcher)}
	if c.namespace == "" {
		return config{}, nil, fmt.Errorf("function config has no %s%s; set it to the new namespace", prefix, key)
	}
	return c, warnings, nil
}

// checkKeys fails for a misspelt setting, and warns of other unknown keys. A package context holds
// data for other functions too, so there it warns only of a key like namespace, and fails only for one like the matcher.
func checkKeys(fields *yaml.Node, prefix string, isContext bool) ([]krm.Finding, error) {
	var warnings []krm.Finding
	for i := 0; krm.IsMapping(fields) && i < len(fields.Content); i += 2 {
		key := fields.Content[i].Value
		switch meant := settingLike(key); {
		case key == meant && meant != "":
		case prefix == "" && (key == "apiVersion" || key == "kind" || key == "metadata"):
		case meant == matcherKey || meant == namespaceKey && !isContext:
			return nil, fmt.Errorf("function config has %s%s; spell it %s", prefix, key, meant)
		case isContext && meant == "":
		case len(warnings) < maxListed:
			warnings = append(warnings, krm.Finding{
				Severity: krm.SeverityWarning,
				Message:  fmt.Sprintf("ignored %q in the function config; the settings are %s%s and %[2]s%[4]s", prefix+key, prefix, namespaceKey, matcherKey),
			})
		}
	}
	return warnings, nil
}

// settingLike returns the setting from which key differs in at most a quarter of its letters, whatever their case, or "".
func settingLike(key string) string {
	for _, setting := range []string{namespaceKey, matcherKey} {
		if len(key) <= 2*len(setting) && smetrics.WagnerFischer(strings.ToLower(key), strings.ToLower(setting), 1, 1, 1) <= len(setting)/4 {
			return setting
		}
	}
	return ""
}

const (
	// upstreamAnnotation holds GROUP|KIND|NAMESPACE|NAME as they were in the
	// package that kpt fetched the resource from.
	upstreamAnnotation = "internal.kpt.dev/upstream-identifier"
	// noNamespace is the NAMESPACE of a resource that had none.
	noNamespace = "~C"
)

// originOf returns the namespace that a resource was in upstream, or that it
// defined there. It is "" if none is recorded.
func originOf(resource *yaml.Node) (string, error) {
	id := strings.TrimSpace(krm.Annotation(resource, upstreamAnnotation))
	if id == "" {
		return "", nil
	}
	ref := krm.RefOf(resource)
	switch parts := strings.Split(id, "|"); {
	case len(parts) != 4:
		return "", fmt.Errorf("%q has a malformed %s annotation %q; write GROUP|KIND|NAMESPACE|NAME or remove it", ref, upstreamAnnotation, id)
	case isNamespace(ref):
		return parts[3], nil
	case parts[2] == noNamespace:
		return "", nil
	default:
		return parts[2], nil
	}
}

// checkOneOrigin refuses to fold together resources that upstream kept in
// separate namespaces, where their names may collide.
func checkOneOrigin(resources []resource) error {
	origins := make(map[string]bool)
	for _, r := range resources {
		if r.namespaced && r.origin != "" {
			origins[r.origin] = true
		}
	}
	if len(origins) > 1 {
		return fmt.Errorf("resources come from several upstream namespaces %q; set namespaceMatcher to the one to replace",
			slices.Sorted(maps.Keys(origins)))
	}
	return nil
}

type groupKind struct{ group, kind string }

// scopes says whether kinds are namespaced, beyond those of Kubernetes 1.21 that the library knows.
type scopes map[groupKind]bool

// scopesOf returns the namespaced kinds that Kubernetes has gained since, and the kinds that the items define.
func scopesOf(items []*yaml.Node) scopes {
	s := scopes{
		{"certificates.k8s.io", "PodCertificateRequest"}: true,
		{"coordination.k8s.io", "LeaseCandidate"}:        true,
		{"resource.k8s.io", "ResourceClaim"}:             true,
		{"resource.k8s.io", "ResourceClaimTemplate"}:     true,
	}
	for _, item := range items {
		ref, scope := krm.RefOf(item), krm.Value(item, "spec", "scope")
		if ref.Group() == "apiextensions.k8s.io" && ref.Kind == "CustomResourceDefinition" && scope != "" {
			s[groupKind{krm.Value(item, "spec", "group"), krm.Value(item, "spec", "names", "kind")}] = scope == "Namespaced"
		}
	}
	return s
}

// namespaced reports whether a resource belongs in a namespace. One of an unknown kind does if it has metadata.namespace.
func (s scopes) namespaced(ref krm.Ref, item *yaml.Node) bool {
	if namespaced, known := s[groupKind{ref.Group(), ref.Kind}]; known {
		return namespaced
	}
	// A kind has the same scope in every version, so a version that the library lacks, such as autoscaling/v2, is looked up as an older one.
	for _, apiVersion := range []string{ref.APIVersion, path.Join(ref.Group(), "v1"), path.Join(ref.Group(), "v1beta1")} {
		if namespaced, known := openapi.IsNamespaceScoped(yaml.TypeMeta{APIVersion: apiVersion, Kind: ref.Kind}); known {
			return namespaced
		}
	}
	return krm.Get(item, "metadata", "namespace") != nil
}
