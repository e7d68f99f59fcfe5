package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// Write makes a bundle of entries in any order, adding the folders that their names imply. It opens no file
// before names, links and sizes have passed.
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

// Arrange returns entries as [Write] would store them: completed, sorted and checked.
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
