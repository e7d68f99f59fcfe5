package folder

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
)

// apply stages every edit beside its file, checks that no file has changed
// since it was read, and only then renames. All access goes through an
// os.Root, so no path or link can lead out of the folder.
func (p *Package) apply(edits []edit) ([]Change, error) {
	root, err := os.OpenRoot(p.dir)
	if err != nil {
		return nil, fmt.Errorf("write package: %w", err)
	}
	defer root.Close() //nolint:errcheck // It is only a handle on the folder.
	s := stage{root: root, temps: make(map[string]string)}
	defer s.cleanUp()

	// Staging is the slow step, so checking after it leaves the shortest time
	// for someone else's edit to slip in.
	for _, step := range []func(edit) error{s.prepare, s.check} {
		for _, e := range edits {
			if err := step(e); err != nil {
				return nil, fmt.Errorf("cannot write %s, so no file was changed: %w", p.display(e.Path), err)
			}
		}
	}

	// Deletions go last, so that a crash can duplicate a moved resource but
	// not lose it.
	var done []Change
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Compare(a.Kind, b.Kind) })
	for _, e := range edits {
		if err = s.commit(e); err != nil {
			err = fmt.Errorf("cannot write %s, after changing %d of %d files: %w", p.display(e.Path), len(done), len(edits), err)
			break
		}
		done = append(done, e.Change)
	}
	slices.SortFunc(done, func(a, b Change) int { return cmp.Compare(a.Path, b.Path) })
	return done, err
}

type stage struct {
	root  *os.Root
	temps map[string]string // by the path that each will replace
	dirs  []string          // that it made, parents first
}

// prepare writes the new content to a temporary file. It does so for a
// deletion too, to learn in good time whether the folder is writable.
func (s *stage) prepare(e edit) error {
	dir := path.Dir(e.Path)
	if err := s.makeDir(dir); err != nil {
		return err
	}
	// The umask decides for a new file. A replacement stays private until it
	// has the mode of the original.
	mode := fs.FileMode(0o600)
	if e.Kind == Created {
		mode = 0o666
	}
	temp := path.Join(dir, ".fnfleet-"+rand.Text())
	f, err := s.root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	s.temps[e.Path] = temp
	_, err = f.Write(e.after)
	return cmp.Or(err, f.Sync(), f.Close())
}

// makeDir is MkdirAll that follows no symbolic link, as Read does not.
func (s *stage) makeDir(dir string) error {
	if dir == "." {
		return nil
	}
	if err := s.makeDir(path.Dir(dir)); err != nil {
		return err
	}
	switch info, err := s.root.Lstat(dir); {
	case errors.Is(err, fs.ErrNotExist):
		s.dirs = append(s.dirs, dir)
		return s.root.Mkdir(dir, 0o777)
	case err == nil && !info.IsDir():
		return fmt.Errorf("%s is a file or a symbolic link, not a folder", dir)
	default:
		return err
	}
}

var errModified = errors.New("it changed on disk while the function ran; run the function again")

// check makes sure that an edit destroys nothing unseen, and passes the mode
// of the file on to its replacement.
func (s *stage) check(e edit) error {
	info, err := s.root.Lstat(e.Path)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case err != nil && !missing:
		return err
	case e.Kind == Created && missing:
		return nil
	case e.Kind == Created:
		return errors.New("it exists and is not part of the package; move it, or have the function use another path")
	case missing || !info.Mode().IsRegular():
		return errModified
	}
	current, err := s.root.ReadFile(e.Path)
	if err != nil {
		return err
	}
	if !bytes.Equal(current, e.before) {
		return errModified
	}
	return s.root.Chmod(s.temps[e.Path], info.Mode().Perm())
}

func (s *stage) commit(e edit) error {
	if e.Kind == Deleted {
		return s.root.Remove(e.Path)
	}
	return s.root.Rename(s.temps[e.Path], e.Path)
}

// cleanUp removes what was staged and not used. Remove fails, as it should, on
// a temporary file that was renamed and on a folder that received one.
func (s *stage) cleanUp() {
	for _, temp := range s.temps {
		_ = s.root.Remove(temp)
	}
	for _, dir := range slices.Backward(s.dirs) {
		_ = s.root.Remove(dir)
	}
}
