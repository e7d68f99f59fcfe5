package artifact

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// The places that are not repositories.
const (
	inFolder = "dir"
	inRedis  = "redis"
)

// reference pins a bundle, and says where it is.
type reference struct {
	place  string // inFolder, inRedis, or a repository, which has a slash
	digest v1.Hash
}

var referencePattern = regexp.MustCompile(`^(?:(dir|redis):|([^@]{1,512})@)sha256:([0-9a-f]{64})$`)

// Check fails with [ErrMalformed] unless ref has the form of a reference. Only [Store.Get] knows whether
// its place is the fleet's.
func Check(ref string) error {
	_, err := parse(ref)
	return err
}

// InFolder reports whether ref is to a folder, which can be lost while Redis and its references stay.
func InFolder(ref string) bool {
	parsed, _ := parse(ref)
	return parsed.place == inFolder
}

func parse(text string) (reference, error) {
	if parts := referencePattern.FindStringSubmatch(text); parts != nil {
		if parts[1] != "" {
			return reference{parts[1], fromHex(parts[3])}, nil
		}
		if repository, ok := image.FullRepository(parts[2]); ok {
			return reference{repository, fromHex(parts[3])}, nil
		}
	}
	return reference{}, problem.Errorf(ErrMalformed, "%.200q is not an artifact reference", text).
		WithFix("write HOST/PATH@sha256:HEX, dir:sha256:HEX or redis:sha256:HEX, as a function's status shows it")
}

func (r reference) String() string {
	if r.place == inFolder || r.place == inRedis {
		return r.place + ":" + r.digest.String()
	}
	return r.place + "@" + r.digest.String()
}

func (r reference) missing() error {
	return problem.Errorf(ErrNotFound, "artifact %s does not exist, or was removed", r).WithFix("deploy the function again")
}

func (r reference) damaged(how string) error {
	return problem.Errorf(ErrDamaged, "artifact %s %s", r, how).WithFix("deploy the function again")
}

// verify checks a part of the artifact.
func (r reference) verify(content []byte, want v1.Hash) error {
	if digestOf(content) != want {
		return r.damaged("does not match its digest")
	}
	return nil
}

func digestOf(content []byte) v1.Hash {
	sum := sha256.Sum256(content)
	return fromHex(hex.EncodeToString(sum[:]))
}

func fromHex(digits string) v1.Hash { return v1.Hash{Algorithm: "sha256", Hex: digits} }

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
