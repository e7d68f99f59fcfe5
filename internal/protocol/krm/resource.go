package krm

import (
	"cmp"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// The annotations that came before kioutil's internal ones. Many functions
// still know only these.
const (
	LegacyPathAnnotation  = "config.kubernetes.io/path"
	LegacyIndexAnnotation = "config.kubernetes.io/index"
)

// A Ref identifies a resource.
type Ref struct {
	APIVersion, Kind, Namespace, Name string
}

// RefOf returns the identity of a resource.
func RefOf(resource *yaml.Node) Ref {
	return Ref{
		APIVersion: Value(resource, "apiVersion"),
		Kind:       Value(resource, "kind"),
		Namespace:  Value(resource, "metadata", "namespace"),
		Name:       Value(resource, "metadata", "name"),
	}
}

// Group returns the API group, which is empty for the core group.
func (r Ref) Group() string {
	if group, _, ok := strings.Cut(r.APIVersion, "/"); ok {
		return group
	}
	return ""
}

// String returns a reference such as "apps/v1/Deployment ns/name".
func (r Ref) String() string {
	return join(" ", join("/", r.APIVersion, r.Kind), join("/", r.Namespace, r.Name))
}

// IsResource reports whether n has an apiVersion and a kind.
func IsResource(n *yaml.Node) bool {
	return Value(n, "apiVersion") != "" && Value(n, "kind") != ""
}

// Annotation returns an annotation of a resource, or "" if it is not set.
func Annotation(resource *yaml.Node, key string) string {
	return Value(resource, "metadata", "annotations", key)
}

// PathOf returns the file that the annotations of a resource place it in.
func PathOf(resource *yaml.Node) string {
	return cmp.Or(Annotation(resource, kioutil.PathAnnotation), Annotation(resource, LegacyPathAnnotation))
}

// join joins the parts that are not empty.
func join(sep string, parts ...string) string {
	kept := parts[:0]
	for _, part := range parts {
		if part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, sep)
}
