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
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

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
	lock, err := os.OpenFile(f.path(lockFile), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return f.explain(err)
	}
	defer func() { _ = lock.Close() }()
	if err := acquire(ctx, lock); err != nil {
		return f.explain(fmt.Errorf("lock %s: %w", lock.Name(), err))
	}
	// Closing is not enough while a child that is being started has a copy of the descriptor.
	defer func() { _ = syscall.Flock(int(lock.Fd()), syscall.LOCK_UN) }()

	index, err := f.readIndex()
	if err != nil {
		return f.explain(err)
	}
	return do(index)
}

// acquire polls, because a call that blocks could not be cancelled.
func acquire(ctx context.Context, lock *os.File) error {
	for {
		if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return err
		}
		if !sleep.For(ctx, lockPause) {
			return ctx.Err()
		}
	}
}

// readIndex refuses a layout that holds anything else, whose blobs a sweep would take for garbage.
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
	// The list may be empty, but not null.
	text, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: append([]v1.Descriptor{}, entries...)})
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
			err = cmp.Or(err, os.Remove(f.path(blob(fromHex(file.Name())))))
		}
	}
	return err
}
