package bundle

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// Unpack writes a bundle to dest, which must not exist and becomes the folder or the lone file. It writes nothing
// outside dest but the folders above it, and leaves no dest if it fails.
func Unpack(data []byte, dest string) error {
	dest = filepath.Clean(dest)
	if _, err := os.Lstat(dest); err == nil {
		return &fs.PathError{Op: "unpack", Path: dest, Err: fs.ErrExist}
	}
	if err := os.MkdirAll(filepath.Dir(dest), folderMode); err != nil {
		return err
	}
	u := unpacker{dest: dest, buffer: make([]byte, 64<<10)}
	err := u.unpack(data)
	u.close()
	if err != nil && u.made {
		err = errors.Join(err, os.RemoveAll(dest))
	}
	return err
}

// folderMode lets a runtime read the code as any user.
const folderMode = 0o755

type unpacker struct {
	dest   string
	made   bool
	buffer []byte
	top    *os.Root
	// folder is the last one written to. Keeping it open spares each file a walk down from top.
	folder     *os.Root
	folderName string
}

func (u *unpacker) unpack(data []byte) error {
	t, err := scan(data, u.write)
	if err != nil {
		return err
	}
	if !u.made {
		return u.makeTop()
	}
	// Links come last, when it is known that they all stay inside.
	for _, link := range t.links {
		if err := u.top.Symlink(link.Target, link.Name); err != nil {
			return err
		}
	}
	return nil
}

func (u *unpacker) write(e Entry, content io.Reader) error {
	if e.Name == Lone {
		return u.writeFile(os.OpenFile, u.dest, e, content)
	}
	folder, err := u.enter(path.Dir(e.Name))
	switch {
	case err != nil || e.isLink():
		return err
	case e.Mode.IsDir():
		return folder.Mkdir(path.Base(e.Name), folderMode)
	}
	return u.writeFile(folder.OpenFile, path.Base(e.Name), e, content)
}

func (u *unpacker) writeFile(open func(string, int, fs.FileMode) (*os.File, error), name string, e Entry, content io.Reader) error {
	file, err := open(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, e.permissions())
	if err != nil {
		return err
	}
	u.made = true
	// The file's own ReadFrom would allocate a buffer each time.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, u.buffer)
	return errors.Join(err, file.Close())
}

func (u *unpacker) makeTop() (err error) {
	if err := os.Mkdir(u.dest, folderMode); err != nil {
		return err
	}
	u.made = true
	u.top, err = os.OpenRoot(u.dest)
	return err
}

func (u *unpacker) enter(name string) (_ *os.Root, err error) {
	if u.top == nil {
		if err := u.makeTop(); err != nil {
			return nil, err
		}
	}
	if name != u.folderName {
		if u.folder != nil {
			_ = u.folder.Close()
		}
		u.folderName = name
		u.folder, err = u.top.OpenRoot(name)
	}
	return u.folder, err
}

func (u *unpacker) close() {
	for _, root := range []*os.Root{u.folder, u.top} {
		if root != nil {
			_ = root.Close()
		}
	}
}
