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
)

// maxPadding is how much may follow the end of the tar, which other programs fill to a whole record.
const maxPadding = 1 << 20

// Names lists a bundle's entries. It fails if the bundle breaks any rule or limit.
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

// scan checks each entry and then passes it to visit. Where links lead is checked last, as that needs the whole tree.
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
	made   bool // whether dest has been created
	buffer []byte
	top    *os.Root
	// folder is the last one written to. It stays open, so that the next file in it needs no walk down from top.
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
