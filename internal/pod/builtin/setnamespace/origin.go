package setnamespace

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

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
