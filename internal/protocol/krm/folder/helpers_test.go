package folder_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/yaml"
	k8syaml "sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm/folder"
)

const header = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\n"

// files holds the contents of a folder by path.
type files map[string]string

func configMap(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\n"
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got error %v, want one line with %q", err, part)
	}
}

func create(t *testing.T, content files) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range content {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o750))
		check(t, os.WriteFile(path, []byte(text), 0o600))
	}
	return dir
}

func (f files) String() (text string) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		text += "==> " + name + "\n" + f[name]
	}
	return text
}

// filesIn returns the regular files below dir.
func filesIn(t *testing.T, dir string) files {
	t.Helper()
	got, fsys := files{}, os.DirFS(dir)
	check(t, fs.WalkDir(fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := fs.ReadFile(fsys, name)
		got[name] = string(data)
		return err
	}))
	return got
}

// wantFiles compares all the files in dir, so it also finds leftovers.
func wantFiles(t *testing.T, dir string, want files) {
	t.Helper()
	if diff := cmp.Diff(want, filesIn(t, dir)); diff != "" {
		t.Errorf("files (-want +got):\n%s", diff)
	}
}

func read(t *testing.T, dir string) (*folder.Package, string) {
	t.Helper()
	pkg, err := folder.Read(dir)
	check(t, err)
	list, err := pkg.ResourceList(nil)
	check(t, err)
	return pkg, string(list)
}

// carelessly acts as a function that goes through JSON, which drops comments
// and styles and sorts fields. It edits that JSON with old, new pairs.
func carelessly(t *testing.T, list string, pairs ...string) []byte {
	t.Helper()
	data, err := k8syaml.YAMLToJSON([]byte(list))
	check(t, err)
	return replace(t, string(data), pairs...)
}

// roundTrip passes a list through kyaml's reader and writer, as a function made with its framework does.
func roundTrip(t *testing.T, list string, edit func([]*yaml.RNode) []*yaml.RNode) string {
	t.Helper()
	var out strings.Builder
	rw := &kio.ByteReadWriter{Reader: strings.NewReader(list), Writer: &out, KeepReaderAnnotations: true, OmitReaderAnnotations: true}
	items, err := rw.Read()
	if err != nil {
		t.Fatalf("%v\n%s", err, list)
	}
	if edit != nil {
		items = edit(items)
	}
	check(t, rw.Write(items))
	return out.String()
}

func replace(t *testing.T, text string, pairs ...string) []byte {
	t.Helper()
	for i := 0; i+1 < len(pairs); i += 2 {
		if !strings.Contains(text, pairs[i]) {
			t.Fatalf("no %s in %s", pairs[i], text)
		}
		text = strings.Replace(text, pairs[i], pairs[i+1], 1)
	}
	return []byte(text)
}
