package folder

import (
	"strconv"

	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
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

// annotate returns a copy of the resource of d that says where it was read from. id tells it from all others.
func annotate(d *document, id string) *yaml.Node {
	resource := yaml.CopyYNode(d.value)
	parent := resource
	for _, key := range []string{"metadata", "annotations"} {
		if !krm.IsMapping(krm.Get(parent, key)) {
			krm.Set(parent, key, krm.Mapping())
		}
		parent = krm.Get(parent, key)
	}
	krm.Set(parent, krm.LegacyIndexAnnotation, krm.String(strconv.Itoa(d.index)))
	krm.Set(parent, krm.LegacyPathAnnotation, krm.String(d.path))
	krm.Set(parent, kioutil.IdAnnotation, krm.String(id))
	krm.Set(parent, kioutil.IndexAnnotation, krm.String(strconv.Itoa(d.index)))
	krm.Set(parent, kioutil.PathAnnotation, krm.String(d.path))
	return resource
}

// idOf returns the id annotation of the resource at an index of the package. kpt counts from 1 too.
func idOf(index int) string { return strconv.Itoa(index + 1) }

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
