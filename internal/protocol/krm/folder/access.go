package folder

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// checkHardLinks returns a check that an update does not also change another file of the package, unless that is to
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
				return fmt.Errorf("it is a hard link to %s, which the function did not change in the same way; make one of them a copy", name)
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
func (s *stage) openToWrite(name string) (*os.File, error) {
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
func (s *stage) inheritAccess(f *os.File, dirs, sources []string) error {
	mode := fs.ModePerm
	var first *syscall.Stat_t
	for _, name := range sources {
		info, err := s.root.Lstat(name)
		if err != nil {
			return err
		}
		if first = cmp.Or(first, statOf(info)); statOf(info).Gid != first.Gid {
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
