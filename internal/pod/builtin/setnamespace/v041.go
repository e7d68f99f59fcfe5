package setnamespace

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/openapi"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/pod/builtin/kptsdk"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// RunV041 is [Run] with the results of the catalog's image v0.4.1. The list's
// aliases must be as they were written.
//
// That image has no matcher and ignores upstream namespaces. It moves every
// subject of a binding, and follows only a depends-on that is one reference to a
// resource outside the core group.
func RunV041(list *krm.List) ([]krm.Finding, error) {
	namespace, err := namespaceV041(list.Config)
	if err != nil {
		return nil, err
	}
	if err := list.Grow(growth(list, namespace)); err != nil {
		return nil, err
	}
	p := planV041{editor: editor{config: config{namespace: namespace}}, left: map[string]bool{}, present: map[string]bool{}}
	for _, item := range list.Items {
		ref, err := kptsdk.RefOf(item)
		if err != nil {
			return nil, err
		}
		if kptsdk.CheckAlone(item) != nil {
			p.warn(item, "kept it after the resource whose anchor it uses; v0.4.1 sorts the resources, and can so write invalid YAML")
		}
		if err := p.add(resource{Ref: ref, node: item}); err != nil {
			return nil, fmt.Errorf("%q: %w", ref, err)
		}
	}

	// Nothing can fail from here on.
	for _, edit := range p.edits {
		edit()
	}
	for _, r := range p.visited {
		p.updateDependsOnV041(r)
	}
	if krm.Value(list.Config, matcherKey)+krm.Value(list.Config, "data", matcherKey) != "" {
		p.warn(nil, "v0.4.1 ignores "+matcherKey+" and moves every namespace; to move only one, call set-namespace with no tag")
	}
	// The image reports a duplicate as an error, and still succeeds.
	return slices.Concat(duplicate(list.Items, krm.SeverityError), nameWarning(namespace), p.warnings, p.report()), nil
}

func namespaceV041(n *yaml.Node) (string, error) {
	path, err := configFields(n)
	if err != nil {
		return "", err
	}
	key := "namespace"
	namespace, err := kptsdk.String(n, append(path, key)...)
	if err == nil && namespace == "" && len(path) > 0 && krm.RefOf(n).Name == packageContext {
		key = "name"
		namespace, err = kptsdk.String(n, append(path, key)...)
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("function config: %w", err)
	case namespace == "":
		return "", fmt.Errorf("function config has no %s; set it to the new namespace", strings.Join(append(path, key), "."))
	}
	return namespace, nil
}

// A planV041 gathers the edits of a call, so that one that fails has made none.
type planV041 struct {
	editor
	edits    []func()
	warnings []krm.Finding
	// visited has the resources with a namespace field. Only these take part in depends-on.
	visited []resource
	// left has the namespaces that something leaves, and present each visited resource as GROUP/KIND/NAME.
	left, present map[string]bool
}

func (p *planV041) warn(r *yaml.Node, message string) {
	p.warnings = append(p.warnings, krm.Finding{Severity: krm.SeverityWarning, Message: message, Resource: r})
}

func (p *planV041) add(r resource) error {
	local, err := kptsdk.Optional(r.node, "metadata", "annotations", localConfigAnnotation)
	if err != nil || local != "" && local != "false" {
		return err
	}
	switch {
	case isNamespace(r.Ref):
		err = p.addField(r, r.node, "", "metadata", "name")
	case r.APIVersion == "apiextensions.k8s.io/v1" && r.Kind == "CustomResourceDefinition":
		err = p.addService(r, "spec", "conversion", "webhook", "clientConfig", "service")
	case r.APIVersion == "apiregistration.k8s.io/v1" && r.Kind == "APIService":
		err = p.addService(r, "spec", "service")
	case r.Kind == "RoleBinding" || r.Kind == "ClusterRoleBinding":
		err = p.addSubjects(r)
	case r.APIVersion == "v1" && r.Kind == "List":
		p.warn(r.node, "v0.4.1 does not move the items of a List; make each a document of its own, or call set-namespace with no tag")
	}
	if err != nil {
		return err
	}

	// The image knows the kinds of Kubernetes 1.21. The library has added only these two since.
	namespaced, known := openapi.IsNamespaceScoped(yaml.TypeMeta{APIVersion: r.APIVersion, Kind: r.Kind})
	if !known || strings.HasPrefix(r.Kind, "ValidatingAdmissionPolicy") {
		field, err := kptsdk.Get(r.node, "metadata", "namespace")
		namespaced = field != nil || err != nil
	}
	if !namespaced {
		return nil
	}
	return p.addField(r, r.node, "", "metadata", "namespace")
}

// addField plans to put the namespace at path below parent, which is at prefix in r.
func (p *planV041) addField(r resource, parent *yaml.Node, prefix string, path ...string) error {
	old, err := kptsdk.String(parent, path...)
	if err != nil {
		return err
	}
	p.visit(r, old)
	if field, _ := kptsdk.Get(parent, path...); field != nil && parent == r.node {
		p.warnOfAnchors(r, field)
	}
	p.edits = append(p.edits, func() {
		above, key := path[:len(path)-1], path[len(path)-1]
		for _, step := range above {
			if krm.Get(parent, step) == nil {
				krm.Set(parent, step, krm.Mapping())
			}
			parent = krm.Get(parent, step)
		}
		p.set(r, parent, prefix+strings.Join(above, "."), key, p.namespace)
	})
	return nil
}

// warnOfAnchors is for a value that the image writes anew, with no anchor in it.
func (p *planV041) warnOfAnchors(r resource, n *yaml.Node) {
	if n.Anchor != "" {
		p.warn(r.node, fmt.Sprintf("kept the anchor &%s, so that its aliases follow it; v0.4.1 drops it, and writes invalid YAML if it has any", n.Anchor))
	}
	for _, child := range n.Content {
		p.warnOfAnchors(r, child)
	}
}

// visit notes that r has a namespace field, which holds old.
func (p *planV041) visit(r resource, old string) {
	if old != p.namespace {
		p.left[old] = true
	}
	// A Namespace is known by its new name. The image takes the core group's version for its name.
	if isNamespace(r.Ref) {
		r.Name = p.namespace
	}
	group, _, _ := strings.Cut(r.APIVersion, "/")
	p.present[group+"/"+r.Kind+"/"+r.Name] = true
	if len(p.visited) == 0 || p.visited[len(p.visited)-1].node != r.node {
		p.visited = append(p.visited, r)
	}
}

// addService leaves a resource with no service alone, where the image would add one that has no name.
func (p *planV041) addService(r resource, path ...string) error {
	if service, err := kptsdk.Get(r.node, path...); service != nil || err != nil {
		return cmp.Or(err, p.addField(r, r.node, "", append(path, "namespace")...))
	}
	p.visit(r, "")
	p.warn(r.node, fmt.Sprintf("left it with no %s; v0.4.1 adds one that has only a namespace, which a cluster refuses", strings.Join(path, ".")))
	return nil
}

func (p *planV041) addSubjects(r resource) error {
	switch subjects, err := kptsdk.Get(r.node, "subjects"); {
	case err != nil:
		return err
	case subjects == nil:
		p.edits = append(p.edits, func() { krm.Set(r.node, "subjects", krm.Sequence()) })
		return nil
	case subjects.Kind != yaml.SequenceNode || slices.ContainsFunc(subjects.Content, func(s *yaml.Node) bool { return !krm.IsMapping(s) }):
		return errors.New("subjects is not a list of mappings; fill it in or remove it")
	default:
		for i, subject := range subjects.Content {
			field, err := kptsdk.Get(subject, "namespace")
			if kptsdk.IsString(field) {
				err = p.addField(r, subject, fmt.Sprintf("subjects[%d]", i), "namespace")
			} else if field != nil {
				// The image reads a value of another type as empty, and overwrites it.
				p.visit(r, "")
				p.edits = append(p.edits, func() { p.set(r, subject, fmt.Sprintf("subjects[%d]", i), "namespace", p.namespace) })
			}
			if err != nil {
				return err
			}
		}
		p.warnOfAnchors(r, subjects)
		return kptsdk.CheckAlone(subjects)
	}
}

// oneReference is GROUP/namespaces/NAMESPACE/KIND/NAME.
var oneReference = regexp.MustCompile(`^([\w.-]*)/namespaces/([\w.-]*)/([\w.-]*/[\w.-]*)$`)

func (p *planV041) updateDependsOnV041(r resource) {
	annotations, _ := kptsdk.Get(r.node, "metadata", "annotations")
	value, _ := kptsdk.String(annotations, dependsOnAnnotation) // anything but a string stays as it is
	if m := oneReference.FindStringSubmatch(value); m != nil && p.left[m[2]] && p.present[m[1]+"/"+m[3]] {
		p.set(r, annotations, "metadata.annotations", dependsOnAnnotation, m[1]+"/namespaces/"+p.namespace+"/"+m[3])
	}
}
