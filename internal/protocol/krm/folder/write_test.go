package folder_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const (
	internalPath = "internal.config.kubernetes.io/path: "
	legacyPath   = "config.kubernetes.io/path: "
)

// listOf returns a ResourceList of ConfigMaps, each given as "name annotations".
func listOf(items ...string) []byte {
	text := []byte(header + "items: [")
	for _, item := range items {
		name, annotations, _ := strings.Cut(item, " ")
		text = fmt.Appendf(text, "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, annotations: {%s}}},", name, annotations)
	}
	return append(text, "]\n"...)
}

func TestWritePlacesResources(t *testing.T) {
	t.Parallel()
	a, b, c := "# A\n"+configMap("a"), "# B\n"+configMap("b"), "# C\n"+configMap("c")
	ab := a + "---\n" + b
	flow := func(name string) string { return "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}}\n" }
	tests := map[string]struct {
		items   []string
		want    files
		changes []string
	}{
		"reordered, without annotations": {
			items: []string{"c", "b", "a"},
			want:  files{"ab.yaml": ab, "c.yaml": c},
		},
		"removed": {
			items:   []string{"b"},
			want:    files{"ab.yaml": b},
			changes: []string{"updated ab.yaml", "deleted c.yaml"},
		},
		"all removed": {want: files{}, changes: []string{"deleted ab.yaml", "deleted c.yaml"}},
		"renamed": {
			items:   []string{"a", "z config.kubernetes.io/index: '1', " + legacyPath + "ab.yaml", "c"},
			want:    files{"ab.yaml": a + "---\n# B\n" + configMap("z"), "c.yaml": c},
			changes: []string{"updated ab.yaml"},
		},
		"moved by the internal annotation": {
			items:   []string{"a " + internalPath + "c.yaml, " + legacyPath + "ab.yaml", "b", "c"},
			want:    files{"ab.yaml": b, "c.yaml": c + "---\n" + a},
			changes: []string{"updated ab.yaml", "updated c.yaml"},
		},
		"moved by the legacy annotation": {
			items:   []string{"a", "b", "c " + internalPath + "c.yaml, " + legacyPath + "./x/y/c.yaml"},
			want:    files{"ab.yaml": ab, "x/y/c.yaml": c},
			changes: []string{"deleted c.yaml", "created x/y/c.yaml"},
		},
		"new": {
			items: []string{
				"a", "b", "c", "d",
				"f config.kubernetes.io/index: '1', " + legacyPath + "new.yaml",
				"e config.kubernetes.io/index: '0', " + legacyPath + "new.yaml",
			},
			want:    files{"ab.yaml": ab, "c.yaml": c, "configmap_d.yaml": flow("d"), "new.yaml": flow("e") + "---\n" + flow("f")},
			changes: []string{"created configmap_d.yaml", "created new.yaml"},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := create(t, files{"ab.yaml": ab, "c.yaml": c})
			pkg, _ := read(t, dir)
			changes, err := pkg.Write(listOf(tt.items...))
			check(t, err)
			var got []string
			for _, change := range changes {
				got = append(got, change.Kind.String()+" "+change.Path)
			}
			if diff := cmp.Diff(tt.changes, got); diff != "" {
				t.Errorf("changes (-want +got):\n%s", diff)
			}
			wantFiles(t, dir, tt.want)
		})
	}
}

func TestWriteKeepsOtherDocuments(t *testing.T) {
	t.Parallel()
	dir := create(t, files{"a.yaml": configMap("a") + "---\nother: data"})
	pkg, _ := read(t, dir)
	_, err := pkg.Write(listOf())
	check(t, err)
	wantFiles(t, dir, files{"a.yaml": "other: data"})
}

func TestWriteIsAllOrNothing(t *testing.T) {
	t.Parallel()
	// Each list also deletes a.yaml and creates a file in a new folder.
	to := func(path string) []byte {
		return listOf("fine "+internalPath+"a/fine.yaml", "bad "+internalPath+path)
	}
	tests := map[string]struct {
		output []byte
		want   string
	}{
		"garbage":            {[]byte("oops"), "not a ResourceList"},
		"only results":       {[]byte(header + "results: []\n"), "no items"},
		"not a resource":     {[]byte(header + "items: [{a: b}]\n"), "items[0] has no apiVersion"},
		"parent folder":      {to("x/../../out.yaml"), "outside the package"},
		"absolute path":      {to(filepath.Join(t.TempDir(), "out.yaml")), "outside the package"},
		"hidden folder":      {to(".github/ci.yaml"), "is hidden"},
		"other type":         {to("run.sh"), "is not a Kptfile"},
		"stray file":         {to("values.yaml"), "not part of the package"},
		"link to a file":     {to("link.yaml"), "not part of the package"},
		"link to a folder":   {to("linked/out.yaml"), "symbolic link"},
		"below a file":       {to("values.yaml/x.yaml"), "not a folder"},
		"file and folder":    {listOf("p "+internalPath+"x.yaml", "q "+internalPath+"x.yaml/y.yaml"), "not part of the package"},
		"two in a JSON file": {listOf("p "+internalPath+"x.json", "q "+internalPath+"x.json"), "holds one resource"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			content, beyond := files{"a.yaml": configMap("a"), "values.yaml": "k: v\n"}, files{"b.yaml": configMap("b")}
			dir, outside := create(t, content), create(t, beyond)
			check(t, os.Symlink(outside, filepath.Join(dir, "linked")))
			check(t, os.Symlink(filepath.Join(outside, "b.yaml"), filepath.Join(dir, "link.yaml")))

			pkg, _ := read(t, dir)
			_, err := pkg.Write(tt.output)
			wantError(t, err, tt.want)
			wantFiles(t, dir, content)
			wantFiles(t, outside, beyond)
			if _, err := os.Stat(filepath.Join(dir, "a")); err == nil {
				t.Error("a staged folder was left behind")
			}
		})
	}
}

func TestWriteRefusesAFileEditedMeanwhile(t *testing.T) {
	t.Parallel()
	dir := create(t, files{"a.yaml": configMap("old-a"), "b.yaml": configMap("old-b")})
	pkg, list := read(t, dir)
	check(t, os.WriteFile(filepath.Join(dir, "b.yaml"), []byte(configMap("edited")), 0o600))

	_, err := pkg.Write([]byte(strings.ReplaceAll(list, "old", "new")))
	wantError(t, err, "changed on disk")
	wantFiles(t, dir, files{"a.yaml": configMap("old-a"), "b.yaml": configMap("edited")})
}
