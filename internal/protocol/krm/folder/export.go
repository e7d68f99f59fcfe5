package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// This file shows a draft, or writes it elsewhere, and leaves the package as it is.

// Changes returns what writing the draft would do, sorted by path.
func (d *Draft) Changes() []Change {
	var changes []Change
	for _, e := range d.edits() {
		changes = append(changes, e.Change)
	}
	return changes
}

// Diff returns what writing the draft would do, as a unified diff with Git's prefixes a/ and b/.
func (d *Draft) Diff() (string, error) {
	var diff strings.Builder
	for _, e := range d.edits() {
		name := filepath.ToSlash(d.Display(e.Path))
		from, to := "a/"+strings.TrimPrefix(name, "/"), "b/"+strings.TrimPrefix(name, "/")
		switch e.Kind {
		case Created:
			from = os.DevNull
		case Deleted:
			to = os.DevNull
		case Updated:
		}
		before, beforeErr := krm.Text(e.before)
		after, afterErr := krm.Text(e.after)
		if err := errors.Join(beforeErr, afterErr); err != nil {
			return "", fmt.Errorf("%s: %w", name, err)
		}
		diff.WriteString(udiff.Unified(from, to, string(before), string(after)))
	}
	return diff.String(), nil
}

// ResourceList returns all resources, with the annotations that say where in the folder each belongs.
func (d *Draft) ResourceList() ([]byte, error) {
	var list krm.List
	for _, doc := range d.View(".").resources {
		resource := annotate(doc, "", nil)
		if strings.Contains(doc.body, "#") {
			attachComments(resource, doc.layout())
		}
		krm.Delete(krm.Get(resource, "metadata", "annotations"), kioutil.IdAnnotation) // and with it the probe
		list.Items = append(list.Items, resource)
	}
	return list.Drain()
}

// Documents returns all resources as one YAML stream, each as its file has it.
func (d *Draft) Documents() []byte {
	var bodies []string
	for _, doc := range d.View(".").resources {
		bodies = append(bodies, endLine(directivePattern.ReplaceAllString(doc.body, "")))
	}
	return []byte(strings.Join(bodies, startMarker))
}

// Export writes the files that hold resources into dir, which it creates and which must not exist. If it fails, it removes dir.
func (d *Draft) Export(dir string) (err error) {
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o777); err != nil { //nolint:gosec // less the umask, as for any new folder
		return err
	}
	if err := os.Mkdir(dir, 0o777); err != nil { //nolint:gosec // likewise
		return err
	}
	defer func() {
		if err != nil {
			_ = os.RemoveAll(dir)
		}
	}()
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close() //nolint:errcheck // It is only a handle on the folder.
	for name, f := range d.files {
		if len(f.resources()) == 0 {
			continue
		}
		if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
			return err
		}
		if err := root.WriteFile(name, f.raw, d.modeOf(name)); err != nil {
			return err
		}
	}
	return nil
}

// modeOf returns a mode for a copy of a file, which lets nobody read it who could not read the files that it comes from.
func (d *Draft) modeOf(name string) fs.FileMode {
	mode := fs.FileMode(0o666)
	for _, source := range append([]string{name}, d.sources[name]...) {
		if info, err := os.Stat(d.Display(source)); err == nil {
			mode &= info.Mode()
		}
	}
	return mode
}
