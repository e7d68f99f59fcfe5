package artifact

import (
	"encoding/json"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// The config's media type is the artifact's type, which is the form that registries older than OCI 1.1 take too.
const (
	configType types.MediaType = "application/vnd.fnfleet.bundle.config.v1+json"
	bundleType types.MediaType = "application/vnd.fnfleet.bundle.v1.tar+gzip"
)

// emptyConfig is the config of every artifact.
const emptyConfig = "{}"

// manifest is the text of an artifact's manifest. It depends on nothing but the bundle.
type manifest []byte

func newManifest(bundle []byte) (m manifest, layer v1.Descriptor) {
	layer = describe(bundleType, bundle)
	layer.Annotations = map[string]string{"org.opencontainers.image.title": "bundle.tar.gz"}
	m, _ = json.Marshal(v1.Manifest{ // it holds only strings and numbers
		SchemaVersion: 2,
		MediaType:     types.OCIManifestSchema1,
		Config:        describe(configType, []byte(emptyConfig)),
		Layers:        []v1.Descriptor{layer},
	})
	return m, layer
}

func describe(kind types.MediaType, content []byte) v1.Descriptor {
	return v1.Descriptor{MediaType: kind, Size: int64(len(content)), Digest: digestOf(content)}
}

func (m manifest) RawManifest() ([]byte, error)      { return m, nil }
func (manifest) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }

// layer checks that m is the manifest of ref, and returns the descriptor of its bundle.
func (m manifest) layer(ref reference) (v1.Descriptor, error) {
	if err := ref.verify(m, ref.digest); err != nil {
		return v1.Descriptor{}, err
	}
	var parsed v1.Manifest
	if json.Unmarshal(m, &parsed) != nil || len(parsed.Layers) != 1 || parsed.Layers[0].MediaType != bundleType {
		return v1.Descriptor{}, ref.damaged("is not one layer of the type " + string(bundleType))
	}
	layer := parsed.Layers[0]
	if layer.Size < 0 || layer.Size > MaxBundle {
		return v1.Descriptor{}, ref.damaged("has a size outside the limit of " + size(MaxBundle))
	}
	return layer, nil
}

// contentTag keeps registries from removing an artifact as untagged when it has no key, or loses it to a later one.
func contentTag(digest v1.Hash) string { return "bundle-" + digest.Hex }

func keyTag(key string) string { return "build-" + key }

func tags(digest v1.Hash, key string) []string {
	if key == "" {
		return []string{contentTag(digest)}
	}
	return []string{contentTag(digest), keyTag(key)}
}
