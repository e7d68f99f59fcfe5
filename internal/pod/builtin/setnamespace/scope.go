package setnamespace

import (
	"path"

	"sigs.k8s.io/kustomize/kyaml/openapi"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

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

// namespaced takes a resource of an unknown kind for namespaced if it has the field.
func (s scopes) namespaced(ref krm.Ref, item *yaml.Node) bool {
	if namespaced, known := s[groupKind{ref.Group(), ref.Kind}]; known {
		return namespaced
	}
	// A kind has the same scope in every version, so an older one tells that of autoscaling/v2.
	for _, apiVersion := range []string{ref.APIVersion, path.Join(ref.Group(), "v1"), path.Join(ref.Group(), "v1beta1")} {
		if namespaced, known := openapi.IsNamespaceScoped(yaml.TypeMeta{APIVersion: apiVersion, Kind: ref.Kind}); known {
			return namespaced
		}
	}
	return krm.Get(item, "metadata", "namespace") != nil
}
