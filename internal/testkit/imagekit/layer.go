package imagekit

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// tree is a layer's entries, by path.
type tree map[string]entry

type entry struct {
	tar.Header
	content []byte
}

// add also adds the folders above name, since runtimes differ on the mode of one that is left out.
func (t tree) add(name string, e entry) {
	e.Name, e.Size = path.Clean("/" + name)[1:], int64(len(e.content))
	t[e.Name] = e
	if parent := path.Dir(e.Name); parent != "." {
		t.addFolder(parent)
	}
}

func (t tree) addFolder(name string) {
	mode := int64(0o755)
	if name == "tmp" {
		mode = 0o1777
	}
	t.add(name, entry{Header: tar.Header{Typeflag: tar.TypeDir, Mode: mode}})
}

func (t tree) addFile(name string, content []byte) {
	t.add(name, entry{tar.Header{Typeflag: tar.TypeReg, Mode: 0o755}, content})
}

func (t tree) copy(name, from string) error {
	content, err := os.ReadFile(from)
	t.addFile(name, content)
	return err
}

func (t tree) copyProgram(name, from string) error {
	err := t.copy(name, from)
	for _, library := range libraries(from) {
		if _, has := t[path.Clean(library)[1:]]; !has {
			err = errors.Join(err, t.copy(library, library))
		}
	}
	return err
}

func (t tree) copyFolder(folder string, omit []string) error {
	return filepath.WalkDir(folder, func(name string, e fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case e.IsDir() && slices.Contains(omit, e.Name()):
			return fs.SkipDir
		case !e.Type().IsRegular():
			return nil
		case path.Ext(name) == ".so":
			return t.copyProgram(name, name)
		}
		return t.copy(name, name)
	})
}

func (t tree) layer() (v1.Layer, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(t)) {
		e := t[name]
		if err := w.WriteHeader(&e.Header); err != nil {
			return nil, err
		}
		if _, err := w.Write(e.content); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
}

var busybox = sync.OnceValues(func() (v1.Layer, error) {
	program, err := exec.LookPath("busybox")
	if err != nil || len(libraries(program)) > 0 {
		return nil, errors.New("this test needs a static busybox on its PATH; install busybox-static")
	}
	applets, err := exec.Command(program, "--list").Output()
	if err != nil {
		return nil, fmt.Errorf("busybox --list: %w", err)
	}
	t := tree{}
	t.addFolder("tmp")
	for applet := range strings.FieldsSeq(string(applets)) {
		t.add("bin/"+applet, entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Linkname: "busybox", Mode: 0o777}})
	}
	if err := t.copy("bin/busybox", program); err != nil {
		return nil, err
	}
	return t.layer()
})

func (s Spec) layer() (v1.Layer, error) {
	t := tree{}
	for name, program := range s.Programs {
		if err := t.copyProgram(name, program); err != nil {
			return nil, err
		}
	}
	for _, folder := range s.Folders {
		if err := t.copyFolder(folder, s.Omit); err != nil {
			return nil, err
		}
	}
	for name, content := range s.Files {
		t.addFile(name, []byte(content))
	}
	return t.layer()
}

var libraryLine = regexp.MustCompile(`(?m)\s(/\S+) \(0x[0-9a-f]+\)$`)

// libraries returns the paths of a program's shared libraries and of its loader.
func libraries(program string) (paths []string) {
	out, _ := exec.Command("ldd", program).Output() // it fails for a static program or a script
	for _, match := range libraryLine.FindAllStringSubmatch(string(out), -1) {
		paths = append(paths, match[1])
	}
	// ldd calls a program static if it needs only the loader.
	if file, err := elf.Open(program); err == nil {
		defer func() { _ = file.Close() }()
		if section := file.Section(".interp"); section != nil {
			loader, _ := section.Data()
			paths = append(paths, strings.TrimRight(string(loader), "\x00"))
		}
	}
	return paths
}
