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
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Staged is a set of changes that is ready to be made. All its access goes through an os.Root, so no path or symbolic link
// can lead out of the folder.
//
// An existing file is overwritten and not replaced, as kpt does it. That is the only way for any user to keep its
// owner, group, access lists and hard links. Its staged copy is there to recover from if the machine stops meanwhile.
type Staged struct {
	pkg   *Package
	edits []edit
	root  *os.Root
	temps map[string]string // the temporary files, by the path that each will replace
	dirs  []string          // the folders that it made, parents first
}

// stage writes every edit beside its file, and checks that no file has changed since it was read.
func (p *Package) stage(edits []edit) (*Staged, error) {
	root, err := os.OpenRoot(p.dir)
	if err != nil {
		return nil, fmt.Errorf("write package: %w", err)
	}
	s := &Staged{pkg: p, edits: edits, root: root, temps: make(map[string]string)}

	// Staging is the slow step, so checking after it leaves the shortest time
	// for someone else's edit to slip in.
	for _, step := range []func(edit) error{p.checkHardLinks(root, edits), s.prepare, s.check} {
		for _, e := range edits {
			if err := step(e); err != nil {
				s.Close()
				return nil, fmt.Errorf("cannot write %s, so no file was changed: %w", p.display(e.Path), err)
			}
		}
	}
	return s, nil
}

// Commit changes the files, and returns the changes sorted by path. If it fails, those that it made come with the error.
func (s *Staged) Commit() (done []Change, err error) {
	// Deletions go last, so that a crash can duplicate a moved resource but
	// not lose it.
	slices.SortStableFunc(s.edits, func(a, b edit) int { return cmp.Compare(a.Kind, b.Kind) })
	for i, e := range s.edits {
		if err = s.commit(e); err != nil {
			staged := s.keepStaged(s.edits[i:])
			err = fmt.Errorf("cannot write %s, after changing %d of %d files: %w%s", s.pkg.display(e.Path), i, len(s.edits), err, staged)
			break
		}
		done = append(done, e.Change)
	}
	slices.SortFunc(done, func(a, b Change) int { return cmp.Compare(a.Path, b.Path) })
	return done, err
}

// prepare writes the new content to a temporary file. It does so for a
// deletion too, to learn in good time whether the folder is writable.
func (s *Staged) prepare(e edit) error {
	dir, made := path.Dir(e.Path), len(s.dirs)
	if err := s.makeDir(dir); err != nil {
		return err
	}
	// Only a file of new resources gets the umask's mode. Others start private, as the files that they come from may be secret.
	mode := fs.FileMode(0o600)
	if e.Kind == Created && len(e.sources) == 0 {
		mode = 0o666
	}
	temp := path.Join(dir, ".fnfleet-"+rand.Text())
	f, err := s.root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	s.temps[e.Path] = temp
	if _, err = f.Write(e.after); err == nil && len(e.sources) > 0 {
		err = s.inheritAccess(f, s.dirs[made:], e.sources)
	}
	return cmp.Or(err, f.Sync(), f.Close())
}

// makeDir is MkdirAll that follows no symbolic link, as Read does not.
func (s *Staged) makeDir(dir string) error {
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

var (
	errModified = problem.Errorf(problem.Unknown, "it changed on disk while the function ran").WithFix("run the function again")
	errForeign  = problem.Errorf(problem.Unknown, "it exists and is not part of the package").
			WithFix("move it, or have the function use another path")
)

// check makes sure that an edit can be made, and would destroy nothing that Read did not see.
func (s *Staged) check(e edit) error {
	info, err := s.root.Lstat(e.Path)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case err != nil && !missing:
		return err
	case e.Kind == Created && missing:
		return nil
	case e.Kind == Created:
		return errForeign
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
	if e.Kind == Deleted {
		return nil
	}
	f, err := s.openToWrite(e.Path)
	if err != nil {
		return problem.Errorf(problem.Unknown, "%w", err).WithFix("get write access to it, or run as its owner")
	}
	return f.Close()
}

func (s *Staged) commit(e edit) error {
	switch e.Kind {
	case Deleted:
		return s.root.Remove(e.Path)
	case Created:
		return s.root.Rename(s.temps[e.Path], e.Path)
	case Updated:
	}
	f, err := s.openToWrite(e.Path)
	if err != nil {
		return err
	}
	// The old content fits in the space that it had, so it can be put back even if the disk is full.
	if err = overwrite(f, e.after); err != nil {
		_ = overwrite(f, e.before) // the staged copy is kept in any case
	}
	return cmp.Or(err, f.Close())
}

func overwrite(f *os.File, content []byte) error {
	if _, err := f.WriteAt(content, 0); err != nil {
		return err
	}
	return cmp.Or(f.Truncate(int64(len(content))), f.Sync())
}

// keepStaged keeps the staged copies for edits that were not made, and says where they are. One may be the only copy of
// a resource that has already left its old file.
func (s *Staged) keepStaged(edits []edit) (places string) {
	for _, e := range edits {
		if e.Kind != Deleted {
			places += fmt.Sprintf("; the new %s is in %s", e.Path, s.temps[e.Path])
			delete(s.temps, e.Path)
		}
	}
	return places
}

// Close removes what was staged and not used. Remove fails, as it should, on
// a temporary file that was renamed and on a folder that received one.
func (s *Staged) Close() {
	for _, temp := range s.temps {
		_ = s.root.Remove(temp)
	}
	for _, dir := range slices.Backward(s.dirs) {
		_ = s.root.Remove(dir)
	}
	_ = s.root.Close() // it is only a handle on the folder
}

// checkHardLinks returns a check that an update does not also change another file of the package, unless both are to
// get the same content.
func (p *Package) checkHardLinks(root *os.Root, edits []edit) func(edit) error {
	planned := make(map[string]edit, len(edits))
	for _, e := range edits {
		planned[e.Path] = e
	}
	return func(e edit) error {
		info, err := root.Lstat(e.Path)
		if e.Kind != Updated || err != nil || statOf(info).Nlink == 1 {
			return nil //nolint:nilerr // The next check explains a file that has gone.
		}
		for name, f := range p.files {
			if !bytes.Equal(f.raw, e.before) || planned[name].Kind == Deleted || bytes.Equal(planned[name].after, e.after) {
				continue
			}
			if other, err := root.Lstat(name); err == nil && os.SameFile(info, other) {
				return problem.Errorf(problem.Unknown, "it is a hard link to %s, which the function did not change in the same way", name).
					WithFix("make one of them a copy")
			}
		}
		return nil
	}
}

func statOf(info fs.FileInfo) *syscall.Stat_t {
	stat, _ := info.Sys().(*syscall.Stat_t) // always, on Unix
	return stat
}

// openToWrite opens a file without emptying it, also one that is read-only and the user's own.
func (s *Staged) openToWrite(name string) (*os.File, error) {
	f, err := s.root.OpenFile(name, os.O_WRONLY, 0)
	if !errors.Is(err, fs.ErrPermission) {
		return f, err
	}
	info, statErr := s.root.Lstat(name)
	if statErr != nil || s.root.Chmod(name, info.Mode()|0o200) != nil {
		return nil, err
	}
	f, err = s.root.OpenFile(name, os.O_WRONLY, 0)
	return f, cmp.Or(err, s.root.Chmod(name, info.Mode()))
}

// inheritAccess gives f, a new file for resources from the files at sources, the owner, group and extended
// attributes of the first, as far as the user may. It is readable by no more users than any of them was. The
// folders that were made for it get the same owner.
func (s *Staged) inheritAccess(f *os.File, dirs, sources []string) error {
	mode := fs.ModePerm
	var first *syscall.Stat_t
	for _, name := range sources {
		info, err := s.root.Lstat(name)
		if err != nil {
			return err
		}
		first = cmp.Or(first, statOf(info))
		if statOf(info).Gid != first.Gid {
			mode &= withoutGroup(info.Mode())
		}
		mode &= info.Mode()
	}
	source, err := s.root.Open(sources[0])
	if err != nil {
		return err
	}
	defer source.Close() //nolint:errcheck // It is only read.
	copyAttributes(f, source)

	// Only root may give a file away, and others may choose among their own groups.
	uid, gid := int(first.Uid), int(first.Gid)
	if f.Chown(uid, gid) != nil && f.Chown(-1, gid) != nil {
		mode = withoutGroup(mode)
	}
	for _, dir := range dirs {
		_ = s.root.Lchown(dir, uid, gid)
	}
	return f.Chmod(mode)
}

// withoutGroup returns mode with no more rights for the group than for everyone.
func withoutGroup(mode fs.FileMode) fs.FileMode {
	return mode &^ (0o070 &^ (mode << 3))
}

// copyAttributes copies the extended attributes that the user may set. On Linux they include the access list.
func copyAttributes(to, from *os.File) {
	const limit = 64 << 10 // Linux's, for the list of names and for each value
	names, value := make([]byte, limit), make([]byte, limit)
	size, err := unix.Flistxattr(int(from.Fd()), names)
	if err != nil {
		return // the file system has none
	}
	for name := range strings.SplitSeq(string(names[:size]), "\x00") {
		if size, err := unix.Fgetxattr(int(from.Fd()), name, value); err == nil {
			_ = unix.Fsetxattr(int(to.Fd()), name, value[:size], 0)
		}
	}
}
