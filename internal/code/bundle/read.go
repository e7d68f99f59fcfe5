package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
)

// maxPadding is how much may follow the end of the tar, which other programs fill to a whole record.
const maxPadding = 1 << 20

// Names lists a bundle's entries. It fails unless the bundle keeps every rule and limit.
func Names(data []byte) (names []string, err error) {
	_, err = scan(data, func(e Entry, _ io.Reader) error {
		names = append(names, e.Name)
		return nil
	})
	return names, err
}

// ReadFile returns a file of a bundle, following links. If there is none, the error wraps [fs.ErrNotExist].
func ReadFile(data []byte, name string) ([]byte, error) {
	var content []byte
	t, err := scan(data, func(e Entry, r io.Reader) (err error) {
		if e.Name != name || !e.Mode.IsRegular() {
			return nil
		}
		if content, err = io.ReadAll(r); err != nil {
			return damaged(err)
		}
		return fs.SkipAll
	})
	if errors.Is(err, fs.SkipAll) {
		return content, nil
	} else if err != nil {
		return nil, err
	}
	target, _ := t.resolve(name)
	if e, ok := t.entries[target]; ok && e.Mode.IsRegular() {
		return ReadFile(data, target)
	}
	return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
}

// scan gives visit each entry once it has passed, but for where a link leads, which is known only at the end.
func scan(data []byte, visit func(Entry, io.Reader) error) (*tree, error) {
	if len(data) > MaxSize {
		return nil, errOversized
	}
	zipped, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, damaged(err)
	}
	t := newTree()
	for archive := tar.NewReader(zipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, damaged(err)
		}
		e := entryOf(header)
		if err := t.add(e); err != nil {
			return nil, err
		}
		if err := visit(e, archive); err != nil {
			return nil, err
		}
	}
	// The checksum is verified at the end of the stream.
	if _, err := io.CopyN(io.Discard, zipped, maxPadding); err == nil {
		return nil, damaged(errors.New("it goes on after its last entry"))
	} else if !errors.Is(err, io.EOF) {
		return nil, damaged(err)
	}
	return t, t.checkLinks()
}

func entryOf(header *tar.Header) Entry {
	e := Entry{Name: header.Name, Mode: fs.ModeIrregular}
	switch header.Typeflag {
	case tar.TypeDir:
		e.Mode = fs.ModeDir
	case tar.TypeSymlink:
		e.Mode, e.Target = fs.ModeSymlink, header.Linkname
	case tar.TypeReg:
		e.Mode, e.Size = header.FileInfo().Mode().Perm(), header.Size
	}
	return e
}

func damaged(err error) error { return fmt.Errorf("the bundle is damaged: %w", err) }
