package folder

import (
	"slices"
	"strconv"

	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/krm"
)

// transient are the annotations that exist only between an orchestrator and a
// function, and never belong on disk.
var transient = []string{
	kioutil.PathAnnotation, krm.LegacyPathAnnotation,
	kioutil.IndexAnnotation, krm.LegacyIndexAnnotation,
	kioutil.IdAnnotation, "config.k8s.io/id",
	kioutil.SeqIndentAnnotation,
	kioutil.InternalAnnotationsMigrationResourceIDAnnotation,
}

// annotate returns a copy of resource that says where it was read from.
func annotate(resource *yaml.Node, path string, index int) *yaml.Node {
	resource = copyMapping(resource)
	metadata := copyMapping(krm.Get(resource, "metadata"))
	annotations := copyMapping(krm.Get(metadata, "annotations"))
	krm.Set(resource, "metadata", metadata)
	krm.Set(metadata, "annotations", annotations)

	krm.Set(annotations, krm.LegacyIndexAnnotation, krm.String(strconv.Itoa(index)))
	krm.Set(annotations, krm.LegacyPathAnnotation, krm.String(path))
	krm.Set(annotations, kioutil.IndexAnnotation, krm.String(strconv.Itoa(index)))
	krm.Set(annotations, kioutil.PathAnnotation, krm.String(path))
	return resource
}

// copyMapping returns a shallow copy of n, or an empty mapping if n is none.
func copyMapping(n *yaml.Node) *yaml.Node {
	if !krm.IsMapping(n) {
		return krm.Mapping()
	}
	out := *n
	out.Content = slices.Clone(n.Content)
	return &out
}

// stripAnnotations undoes annotate. Mappings left empty go too, unless the
// original, which may be nil, had them empty.
func stripAnnotations(resource, original *yaml.Node) {
	metadata := krm.Get(resource, "metadata")
	for _, key := range transient {
		krm.Delete(krm.Get(metadata, "annotations"), key)
	}
	prune(metadata, krm.Get(original, "metadata"), "annotations")
	prune(resource, original, "metadata")
}

func prune(parent, original *yaml.Node, key string) {
	if n := krm.Get(parent, key); n == nil || len(n.Content) > 0 {
		return
	}
	if was := krm.Get(original, key); was != nil && len(was.Content) == 0 {
		krm.Set(parent, key, was)
		return
	}
	krm.Delete(parent, key)
}
