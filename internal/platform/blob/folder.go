package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// folder keeps each blob in a file of its id. The first upload makes it. Its parent, which the operator names, must be there: if
// that is a volume which is not mounted, blobs must neither go to the disk beneath it nor count as missing.
type folder string

// unfinished ends the name of a file that is being written.
const unfinished = ".part"

func (f folder) path(id string) string { return filepath.Join(string(f), id) }

// absent returns err, unless the parent is missing too.
func (f folder) absent(err error) error {
	if _, noParent := os.Stat(filepath.Dir(string(f))); errors.Is(err, fs.ErrNotExist) && noParent != nil {
		return fmt.Errorf("there is no folder %s", filepath.Dir(string(f)))
	}
	return err
}

func (f folder) create(_ context.Context, id string) (upload, error) {
	if err := os.Mkdir(string(f), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, f.absent(err)
	}
	file, err := os.OpenFile(f.path(id)+unfinished, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	return fileUpload{file}, nil
}

type fileUpload struct{ *os.File }

func (u fileUpload) commit() error {
	if err := errors.Join(u.Sync(), u.Close()); err != nil {
		return err
	}
	if err := os.Rename(u.Name(), strings.TrimSuffix(u.Name(), unfinished)); err != nil {
		return err
	}
	if dir, err := os.Open(filepath.Dir(u.Name())); err == nil {
		_ = dir.Sync() // some file systems cannot, and need not
		_ = dir.Close()
	}
	return nil
}

func (u fileUpload) close() { _ = u.Close() }

func (f folder) open(_ context.Context, id string, offset int64) (io.ReadCloser, error) {
	file, err := os.Open(f.path(id))
	if err != nil {
		return nil, f.absent(err)
	}
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func (f folder) remove(_ context.Context, id string) error {
	for _, path := range []string{f.path(id) + unfinished, f.path(id)} {
		if err := f.absent(os.Remove(path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (f folder) list(context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		entries, err := os.ReadDir(string(f))
		if err = f.absent(err); err != nil && !errors.Is(err, fs.ErrNotExist) {
			yield("", err)
			return
		}
		for _, entry := range entries {
			if !yield(strings.TrimSuffix(entry.Name(), unfinished), nil) {
				return
			}
		}
	}
}

func (folder) isFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

func (folder) uploadMemory() int64 { return 0 }
