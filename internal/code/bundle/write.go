package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Pack makes a bundle of a folder, or of a single file, which it names [Lone]. If skip is not nil, it is asked about each path
// inside the folder, written with slashes, and a folder that it skips is not entered.
func Pack(path string, skip func(rel string, dir bool) bool) ([]byte, error) {
	entries, err := List(path, skip)
	if err != nil {
		return nil, err
	}
	return Write(entries)
}

// List returns the entries that [Pack] would write. It follows path if that is a link, and no link inside it.
// Sockets, pipes and devices in a folder are left out.
func List(path string, skip func(rel string, dir bool) bool) ([]Entry, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case info.Mode().IsRegular():
		return []Entry{fileEntry(Lone, path, info)}, nil
	case !info.IsDir():
		return nil, fmt.Errorf("%s is neither a file nor a folder", path)
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	top, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}

	var entries []Entry
	err = filepath.WalkDir(top, func(file string, found fs.DirEntry, err error) error {
		if err != nil || file == top {
			return err
		}
		rel, _ := filepath.Rel(top, file)
		name := filepath.ToSlash(rel)
		switch {
		case skip != nil && skip(name, found.IsDir()):
			if found.IsDir() {
				return fs.SkipDir
			}
		case len(entries) > MaxEntries:
			return errTooMany
		case found.IsDir():
			entries = append(entries, Entry{Name: name, Mode: fs.ModeDir})
		case found.Type() == fs.ModeSymlink:
			target, err := os.Readlink(file)
			entries = append(entries, Entry{Name: name, Mode: fs.ModeSymlink, Target: relativeTarget(rel, target, top, path)})
			return err
		case found.Type().IsRegular():
			info, err := found.Info()
			if err != nil {
				return err
			}
			entries = append(entries, fileEntry(name, file, info))
		}
		return nil
	})
	return entries, err
}

func fileEntry(name, file string, info fs.FileInfo) Entry {
	return Entry{Name: name, Mode: info.Mode(), Size: info.Size(), Open: func() (io.ReadCloser, error) {
		return os.Open(file) //nolint:gosec // the caller names the folder
	}}
}

// relativeTarget rewrites an absolute target inside the folder, under any of the folder's names, so that the link
// still works where the bundle is unpacked.
func relativeTarget(link, target string, tops ...string) string {
	for _, top := range tops {
		if inside, err := filepath.Rel(top, target); err == nil && filepath.IsLocal(inside) {
			target, _ = filepath.Rel(filepath.Dir(link), inside)
			break
		}
	}
	return filepath.ToSlash(target)
}

// Write makes a bundle of entries in any order, adding the folders that their names imply. It opens no file
// before it has checked all names, links and sizes.
func Write(entries []Entry) ([]byte, error) {
	entries, err := Arrange(entries)
	if err != nil {
		return nil, err
	}
	var packed bounded
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	for _, e := range entries {
		if err := writeEntry(archive, e); err != nil {
			return nil, err
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	if err := zipped.Close(); err != nil {
		return nil, err
	}
	return packed.buffer.Bytes(), nil
}

// Arrange returns entries as [Write] would store them: with their implied folders, sorted and checked.
func Arrange(given []Entry) ([]Entry, error) {
	named := map[string]bool{".": true}
	for _, e := range given {
		if err := CheckName(e.Name); err != nil {
			return nil, err
		}
		named[e.Name] = true
	}
	entries := slices.Clone(given)
	for _, e := range given {
		for dir := path.Dir(e.Name); !named[dir]; dir = path.Dir(dir) {
			if len(entries) > MaxEntries {
				return nil, errTooMany
			}
			named[dir] = true
			entries = append(entries, Entry{Name: dir, Mode: fs.ModeDir})
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })

	t := newTree()
	for _, e := range entries {
		if err := t.add(e); err != nil {
			return nil, err
		}
	}
	return entries, t.checkLinks()
}

func writeEntry(archive *tar.Writer, e Entry) error {
	header := &tar.Header{Name: e.Name, Mode: int64(e.permissions())}
	switch {
	case e.Mode.IsDir():
		header.Typeflag = tar.TypeDir
	case e.isLink():
		header.Typeflag, header.Linkname = tar.TypeSymlink, e.Target
	default:
		header.Typeflag, header.Size = tar.TypeReg, e.Size
	}
	if err := archive.WriteHeader(header); err != nil || !e.Mode.IsRegular() {
		return err
	}
	content, err := e.Open()
	if err != nil {
		return fmt.Errorf("pack %q: %w", e.Name, err)
	}
	defer func() { _ = content.Close() }()
	n, err := io.Copy(archive, content)
	switch {
	case errors.Is(err, tar.ErrWriteTooLong), err == nil && n != e.Size:
		return fmt.Errorf("%q changed while it was read; try again", e.Name)
	case err != nil && !errors.Is(err, ErrTooLarge):
		return fmt.Errorf("pack %q: %w", e.Name, err)
	}
	return err
}

// bounded is a buffer that takes no more than [MaxSize].
type bounded struct{ buffer bytes.Buffer }

func (b *bounded) Write(p []byte) (int, error) {
	if b.buffer.Len()+len(p) > MaxSize {
		return 0, errOversized
	}
	return b.buffer.Write(p)
}
