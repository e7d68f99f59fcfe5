package definition_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// enter moves the test into a new folder that holds files.
func enter(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for path, content := range files {
		testkit.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testkit.Check(t, os.WriteFile(path, []byte(content), 0o600))
	}
}

func load(path string) ([]*v1alpha1.Function, error) {
	files, err := definition.Read(path)
	if err != nil {
		return nil, err
	}
	objects, err := definition.Formats(nil).ParseFiles(files)
	return definition.FunctionsOf(objects), err
}

func TestFolder(t *testing.T) {
	enter(t, map[string]string{
		"fns/a.yaml":            document("a", "command: [cat]"),
		"fns/b.YML":             document("b", "command: [cat]"),
		"fns/c.json":            `{"apiVersion": "fnfleet.dev/v1alpha1", "kind": "Function", "metadata": {"name": "c"}, "spec": {"command": ["cat"]}}`,
		"fns/..data/d.yaml":     document("d", "command: [cat]"),
		"fns/empty.yaml":        "",
		"fns/.#a.yaml":          "an editor's lock",
		"fns/a.yaml~":           "an editor's backup",
		"fns/README.md":         "not a definition",
		"fns/below.yaml/e.yaml": "not directly inside",
	})
	// Kubernetes mounts a ConfigMap so.
	testkit.Check(t, os.Symlink("..data/d.yaml", "fns/d.yaml"))

	functions, err := load("fns")
	testkit.Check(t, err)
	var names []string
	for _, f := range functions {
		names = append(names, f.Name)
	}
	if diff := cmp.Diff([]string{"a", "b", "c", "d"}, names); diff != "" {
		t.Errorf("functions (-want +got):\n%s", diff)
	}
}

// knownFormats stands for another project's kinds, in a group that also has kinds that the fleet does not know.
var knownFormats = definition.Formats{
	{APIVersion: "config.example.org/v1", Kind: "Trigger"}: definition.NewUnsupported(func(definition.Opaque) string { return "" }),
}

func TestFolderMayHoldOtherToolsFiles(t *testing.T) {
	enter(t, map[string]string{
		"fns/a.yaml":             document("a", "command: [cat]") + "\n---\n{apiVersion: v1, kind: Secret, metadata: {name: key}}\n",
		"fns/crossplane.yaml":    "{apiVersion: pkg.crossplane.io/v1, kind: Function, metadata: {name: patch}}",
		"fns/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources: [a.yaml]\n",
		"fns/kustomization.yml":  "resources: [a.yaml]\n",
		"fns/Chart.yaml":         "apiVersion: v2\nname: chart\n",
		"fns/package.json":       `{"name": "code"}`,
		"fns/patch.yaml":         "- {op: remove, path: /spec/cache}\n",
		"fns/repository.yaml":    "{apiVersion: config.example.org/v1, kind: Repository, metadata: {name: git}}",
	})
	objects, err := knownFormats.ParseFiles(testkit.Must(definition.Read("fns")))
	testkit.Check(t, err)
	if len(objects) != 1 || objects[0].Name != "a" || len(objects[0].Notes) != 3 {
		t.Fatalf("got %+v, want the function a with three notes", objects)
	}
	for i, want := range []string{"v1/Secret key is skipped", "fns/crossplane.yaml: line 1: pkg.crossplane.io/v1/Function patch", "Repository git"} {
		if note := objects[0].Notes[i]; !strings.Contains(note, want) {
			t.Errorf("got the note %q, want %q in it", note, want)
		}
	}

	// Whoever names a file means it to hold definitions.
	_, err = load("fns/kustomization.yaml")
	wantExplained(t, err, "fns/kustomization.yaml: line 1: ", `kind "Kustomization"`, "a definition starts with")
}

func TestFolderRefusesAMistypedDefinition(t *testing.T) {
	for _, header := range []string{
		"apiVersion: fnfleet.dev/v1alpha1, kind: Funtcion",
		"apiVersion: fnfleet.dev/v1alpha1, kind: Handler",
		"apiVersion: fnfleet.dev/v1, kind: Function",
		"apiVersion: fnfleet.io/v1alpha1, kind: Function",
		"apiVersion: fnfeet.dev/v1alpha1, kind: Fn",
		"apiVersion: fn.dev/v1alpha1, kind: Function",
		"apiVersion: v1alpha1, kind: Function",
		"apiVersion: apps/v1, kind: function",
		"apiVersion: fnfleet.dev/v1alpha1, Kind: Function",
		"apiversion: fnfleet.dev/v1alpha1, kind: Function",
		"ApiVersion: fnfleet.dev/v1alpha1, Kind: Function",
		"apiVersion: config.example.org/v2, kind: Trigger",
		"apiVersion: config.exmple.org/v1, kind: Triger",
		"apiVersion: config.example.org/v1",
	} {
		t.Run(header, func(t *testing.T) {
			enter(t, map[string]string{"fns/a.yaml": "{" + header + ", metadata: {name: a}, spec: {command: [cat]}}"})
			_, err := knownFormats.ParseFiles(testkit.Must(definition.Read("fns")))
			wantExplained(t, err, "fns/a.yaml: line 1: ", "found apiVersion", "a definition starts with")
		})
	}
}

func TestNameInTwoFiles(t *testing.T) {
	enter(t, map[string]string{"fns/a.yaml": document("fn", "command: [cat]"), "fns/b.yaml": document("fn", "command: [tac]")})
	_, err := load("fns")
	wantExplained(t, err, "fns/b.yaml: line 3: ", "also defined in fns/a.yaml", "rename or remove")
}

func TestMissingPath(t *testing.T) {
	enter(t, nil)
	_, err := load("missing.yaml")
	wantExplained(t, err, "cannot read definitions: ", "missing.yaml", "name a YAML file or a folder")
}

func TestRelativePathsCountFromTheFile(t *testing.T) {
	for name, tc := range map[string]struct {
		spec []string
		want string // relative to the test's folder
	}{
		"a program on PATH":            {[]string{"command: [tr, a-z, A-Z]"}, ""},
		"an absolute program":          {[]string{"command: [/bin/cat]"}, ""},
		"an argument that is a folder": {[]string{"command: [jq, .]"}, ""},
		"an absolute argument":         {[]string{"command: [sh, /script.sh]"}, ""},
		"a relative program":           {[]string{"command: [./not-built-yet]"}, "fns"},
		"a script beside the file":     {[]string{"command: [sh, script.sh]"}, "fns"},
		"a relative folder":            {[]string{"command: [cat]", "workingDir: ../data"}, "data"},
		"an absolute folder":           {[]string{"command: [./run]", "workingDir: /srv"}, "/srv"},
	} {
		t.Run(name, func(t *testing.T) {
			enter(t, map[string]string{"fns/fn.conf": document("fn", tc.spec...), "fns/script.sh": ""})
			functions, err := load("fns/fn.conf")
			testkit.Check(t, err)
			want := tc.want
			if want != "" {
				want = testkit.Must(filepath.Abs(want))
			}
			if got := functions[0].Spec.WorkingDir; got != want {
				t.Errorf("got the working folder %q, want %q", got, want)
			}
		})
	}
}

func TestSourceCountsFromTheFile(t *testing.T) {
	enter(t, map[string]string{"fns/fn.yaml": document("fn", "runtime: fission-v2", "source: {path: ../code}", `command: [./server, "$(FNFLEET_PORT)"]`)})
	functions, err := load("fns")
	testkit.Check(t, err)
	if s := functions[0].Spec; s.Source.Path != testkit.Must(filepath.Abs("code")) || s.WorkingDir != testkit.Must(filepath.Abs("fns")) {
		t.Errorf("got the source %q and the working folder %q, want both to count from fns", s.Source.Path, s.WorkingDir)
	}
}
