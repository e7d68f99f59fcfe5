package artifact

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// folder is the path of an OCI image layout that holds only bundles. Its index has an entry for each
// tag, and a manifest's modification time is when it was last put or found.
type folder string

const tagAnnotation = "org.opencontainers.image.ref.name"

func (f folder) put(ctx context.Context, key string, bundle []byte) (reference, error) {
	m, layer := newManifest(bundle)
	entry := describe(types.OCIManifestSchema1, m)
	entry.ArtifactType = string(configType)
	if err := os.MkdirAll(f.path(blobsDir), 0o700); err != nil {
		return reference{}, f.explain(err)
	}
	return reference{inFolder, entry.Digest}, f.locked(ctx, func(index []v1.Descriptor) error {
		// Blobs that exist are written again, which mends a damaged one.
		err := cmp.Or(
			f.write(blob(digestOf([]byte(emptyConfig))), []byte(emptyConfig)),
			f.write(blob(layer.Digest), bundle),
			f.write(blob(entry.Digest), m),
		)
		if err != nil {
			return f.explain(err)
		}
		for _, tag := range tags(entry.Digest, key) {
			entry.Annotations = map[string]string{tagAnnotation: tag}
			index = append(slices.DeleteFunc(index, tagged(tag)), entry)
		}
		return f.writeIndex(index)
	})
}

func tagged(tag string) func(v1.Descriptor) bool {
	return func(entry v1.Descriptor) bool { return entry.Annotations[tagAnnotation] == tag }
}

// find takes a damaged bundle for none, so that it is built again.
func (f folder) find(ctx context.Context, key string) (ref reference, err error) {
	if !f.exists() {
		return reference{}, noBuild(key)
	}
	err = f.locked(ctx, func(index []v1.Descriptor) error {
		i := slices.IndexFunc(index, tagged(keyTag(key)))
		if i < 0 {
			return noBuild(key)
		}
		ref = reference{inFolder, index[i].Digest}
		switch _, err := f.get(ctx, ref.digest); {
		case lost(err):
			return noBuild(key)
		case err != nil:
			return err
		}
		return f.explain(os.Chtimes(f.path(blob(ref.digest)), time.Time{}, time.Now()))
	})
	return ref, err
}

// get needs no lock, as a blob appears and disappears whole.
func (f folder) get(_ context.Context, digest v1.Hash) ([]byte, error) {
	ref := reference{inFolder, digest}
	layer, err := f.layer(ref)
	if err != nil {
		return nil, err
	}
	bundle, err := f.read(ref, layer.Digest)
	if err == nil {
		err = ref.verify(bundle, layer.Digest)
	}
	if err != nil {
		return nil, err
	}
	return bundle, nil
}

func (f folder) measure(_ context.Context, digest v1.Hash) (int64, error) {
	layer, err := f.layer(reference{inFolder, digest})
	return layer.Size, err
}

func (f folder) layer(ref reference) (v1.Descriptor, error) {
	m, err := f.read(ref, ref.digest)
	if err != nil {
		return v1.Descriptor{}, err
	}
	return manifest(m).layer(ref)
}

// read returns a part of the artifact ref.
func (f folder) read(ref reference, part v1.Hash) ([]byte, error) {
	content, err := os.ReadFile(f.path(blob(part)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ref.missing()
	}
	return content, f.explain(err)
}

// collect changes the index first. If it is cut short, the next one sweeps what is left.
func (f folder) collect(ctx context.Context, kept map[reference]bool, olderThan time.Duration) error {
	if !f.exists() {
		return nil
	}
	return f.locked(ctx, func(index []v1.Descriptor) error {
		var live []v1.Descriptor
		used := map[string]bool{digestOf([]byte(emptyConfig)).Hex: true}
		for _, entry := range index {
			ref := reference{inFolder, entry.Digest}
			info, err := os.Stat(f.path(blob(ref.digest)))
			if err == nil && !kept[ref] && time.Since(info.ModTime()) >= olderThan {
				continue
			}
			switch layer, err := f.layer(ref); {
			case err == nil:
				live = append(live, entry)
				used[ref.digest.Hex], used[layer.Digest.Hex] = true, true
			case !lost(err):
				return err
			}
		}
		if len(live) < len(index) {
			if err := f.writeIndex(live); err != nil {
				return err
			}
		}
		return f.explain(f.sweep(used))
	})
}

func (f folder) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot use the folder of artifacts: %w; mend that, or name another folder with --artifact-dir", err)
}
