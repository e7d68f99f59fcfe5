package bundle

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Pack makes a bundle of a folder, or a lone bundle of a file. If skip is not nil, it is asked about each path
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
