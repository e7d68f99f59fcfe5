package artifact

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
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
		// Blobs that exist are written again, which repairs a damaged one.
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

// find reports a damaged bundle as missing, so that it is built again.
func (f folder) find(ctx context.Context, key string) (ref reference, err error) {
	if !f.exists() {
		return reference{}, keyNotFound(key)
	}
	err = f.locked(ctx, func(index []v1.Descriptor) error {
		i := slices.IndexFunc(index, tagged(keyTag(key)))
		if i < 0 {
			return keyNotFound(key)
		}
		ref = reference{inFolder, index[i].Digest}
		switch _, err := f.get(ctx, ref.digest); {
		case lost(err):
			return keyNotFound(key)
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

// collect updates the index before it deletes blobs, so that if it is interrupted, the next run deletes the remainder.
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
	return problem.Errorf(problem.Unknown, "cannot use the folder of artifacts: %w", err).
		WithFix("fix that, or name another folder with --artifact-dir")
}

// The files of a layout. The registry library's own writer of layouts neither locks nor replaces the index in one step.
const (
	blobsDir    = "blobs/sha256"
	indexFile   = "index.json"
	versionFile = "oci-layout"
	lockFile    = ".lock"
	partialFile = ".partial" // only the holder of the lock writes it
)

const lockPause = 5 * time.Millisecond

func blob(digest v1.Hash) string { return filepath.Join(blobsDir, digest.Hex) }

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

func (f folder) exists() bool {
	_, err := os.Stat(f.path(indexFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// locked runs do, with the entries of the index, while no other goroutine or process changes the folder.
func (f folder) locked(ctx context.Context, do func(index []v1.Descriptor) error) error {
	lock := flock.New(f.path(lockFile))
	if _, err := lock.TryLockContext(ctx, lockPause); err != nil {
		return f.explain(fmt.Errorf("lock %s: %w", lock, err))
	}
	defer func() { _ = lock.Unlock() }()

	index, err := f.readIndex()
	if err != nil {
		return f.explain(err)
	}
	return do(index)
}

// readIndex refuses a layout that holds anything but bundles, because sweep would delete the other blobs.
func (f folder) readIndex() ([]v1.Descriptor, error) {
	text, err := os.ReadFile(f.path(indexFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var index v1.IndexManifest
	if json.Unmarshal(text, &index) != nil || index.SchemaVersion != 2 {
		return nil, fmt.Errorf("%s is not the index of an OCI image layout", f.path(indexFile))
	}
	if slices.ContainsFunc(index.Manifests, func(entry v1.Descriptor) bool { return entry.ArtifactType != string(configType) }) {
		return nil, fmt.Errorf("%s holds images that are not functions' code", f)
	}
	return index.Manifests, nil
}

func (f folder) writeIndex(entries []v1.Descriptor) error {
	entries = append([]v1.Descriptor{}, entries...) // the JSON list may be empty, but not null
	text, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: entries})
	if err == nil {
		err = f.write(versionFile, []byte(`{"imageLayoutVersion":"1.0.0"}`))
	}
	if err == nil {
		err = f.write(indexFile, text)
	}
	return f.explain(err)
}

// write replaces a file in one step. The caller holds the lock.
func (f folder) write(name string, content []byte) error {
	partial, err := os.OpenFile(f.path(partialFile), os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = partial.Write(content)
	if err = cmp.Or(err, partial.Sync(), partial.Close()); err != nil {
		_ = os.Remove(partial.Name())
		return err
	}
	return os.Rename(partial.Name(), f.path(name))
}

// sweep removes the blobs whose digests, in hex, are not in used. The caller holds the lock.
func (f folder) sweep(used map[string]bool) error {
	blobs, err := os.ReadDir(f.path(blobsDir))
	for _, file := range blobs {
		if !used[file.Name()] {
			err = cmp.Or(err, os.Remove(filepath.Join(f.path(blobsDir), file.Name())))
		}
	}
	return err
}
