// Package secrets reads the Secrets that the fleet itself needs: for Git, and for registries of artifacts and packages.
// It has the reader for a folder; the one for Kubernetes is in that backend.
package secrets

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ErrNotFound means that no Secret has a name. An error that wraps it says where one was looked for.
var ErrNotFound = errors.New("there is no Secret")

// Reader returns a Secret's data as it is now.
type Reader func(ctx context.Context, name string) (map[string][]byte, error)

// Folder reads each Secret from a folder of its name inside dir, with a file for each key. With "", there are none.
func Folder(dir string) Reader {
	return func(_ context.Context, name string) (map[string][]byte, error) {
		if dir == "" {
			return nil, fmt.Errorf("%w %s, as outside Kubernetes they come from a folder that --secrets names to each role", ErrNotFound, name)
		}
		secret := filepath.Join(dir, filepath.Base(name))
		keys, err := os.ReadDir(secret)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%w %s, a folder in %s with a file for each key", ErrNotFound, name, dir)
		}
		data := map[string][]byte{}
		for _, key := range keys {
			path := filepath.Join(secret, key.Name())
			if info, _ := os.Stat(path); err == nil && info != nil && !info.IsDir() {
				data[key.Name()], err = os.ReadFile(path) //nolint:gosec // the operator names the folder
			}
		}
		if err != nil {
			return nil, fmt.Errorf("read Secret %s: %w", name, err)
		}
		return data, nil
	}
}

// First returns the first of the Secrets that exists, or nil if none does.
func (read Reader) First(ctx context.Context, names []string) (map[string][]byte, error) {
	for _, name := range names {
		if data, err := read(ctx, name); !errors.Is(err, ErrNotFound) {
			return data, err
		}
	}
	return nil, nil
}
