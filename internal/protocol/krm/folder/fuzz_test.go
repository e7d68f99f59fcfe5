package folder_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/protocol/krm/folder"
)

// A function that changes nothing leaves a file as it is, and one that sets a field gets that field.
func FuzzFile(f *testing.F) {
	f.Add("# above\n"+configMap("a")+"data: &d {k: 'v'} # beside\nmore:\n    <<: *d\n    list:\n    - >\n      a\n--- # next\n"+configMap("b")+"...\nother: 1", false)
	f.Add("\ufeff"+strings.ReplaceAll(configMap("a")+"text: |+\n  a\n\n", "\n", "\r\n"), false)
	f.Add(`{"apiVersion": "v1", "kind": "A", "metadata": {"annotations": {}}, "n": [1.0, null]}`, true)
	f.Fuzz(func(t *testing.T, text string, isJSON bool) {
		content := files{map[bool]string{true: "a.json", false: "a.yaml"}[isJSON]: text}
		dir := create(t, content)
		pkg, err := folder.Read(dir)
		if err != nil {
			wantError(t, err, dir)
			return
		}
		input, err := pkg.ResourceList(nil)
		if err != nil {
			return
		}
		_, err = pkg.Write(input)
		check(t, err)
		wantFiles(t, dir, content)

		list, err := krm.ParseList(input)
		check(t, err)
		for _, item := range list.Items {
			krm.Set(item, "added", krm.String("by the function"))
		}
		output, err := list.Encode()
		check(t, err)
		if _, err := pkg.Write(output); err != nil {
			wantFiles(t, dir, content)
			return
		}
		if _, after := read(t, dir); strings.Count(after, "by the function") < len(list.Items) {
			t.Fatalf("the package is now\n%s", after)
		}
	})
}

// Whatever a function prints, it changes only files of the package, and none if it is refused.
func FuzzOutput(f *testing.F) {
	for _, path := range []string{"a.yaml", "sub/b.json", "../outside.yaml", "/outside.yaml", "link/outside.yaml", ".git/a.yaml", "notes.txt"} {
		f.Add(header + "items:\n- {apiVersion: v1, kind: A, metadata: {name: b, annotations: {config.kubernetes.io/path: " + path + "}}}")
	}
	f.Add(header + "items:\n- {apiVersion: v1, kind: ../A, metadata: {name: ../../b, namespace: ..}}")
	f.Fuzz(func(t *testing.T, output string) {
		want := files{"outside.yaml": configMap("outside"), "pkg/a.yaml": configMap("a"), "pkg/notes.txt": "notes"}
		dir := create(t, want)
		check(t, os.Symlink("..", filepath.Join(dir, "pkg/link")))
		pkg, _ := read(t, filepath.Join(dir, "pkg"))
		changes, _ := pkg.Write([]byte(output))
		for _, change := range changes {
			name := "pkg/" + change.Path
			if !fs.ValidPath(name) || strings.Contains(name, "/.") || change.Path == "notes.txt" {
				t.Fatalf("it %s %s", change.Kind, change.Path)
			}
			written, _ := os.ReadFile(filepath.Join(dir, name))
			if want[name] = string(written); change.Kind == folder.Deleted {
				delete(want, name)
			} else if !bytes.Contains(written, []byte("apiVersion")) {
				t.Fatalf("%s holds %q", name, written)
			}
		}
		wantFiles(t, dir, want)
		read(t, filepath.Join(dir, "pkg"))
	})
}
