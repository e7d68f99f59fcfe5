package main

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/protocol/krm/folder"
)

const examplePackage = "../package"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// call runs the function on the package in dir and writes its output back.
func call(t *testing.T, dir string, args ...string) (code int, results []string) {
	t.Helper()
	pkg := must(folder.Read(dir))
	var stdout bytes.Buffer
	code = run(bytes.NewReader(must(pkg.ResourceList(must(krm.ConfigFromArgs(args))))), &stdout, io.Discard)
	for _, r := range must(krm.Inspect(stdout.Bytes())) {
		results = append(results, r.String())
	}
	must(pkg.Write(stdout.Bytes()))
	return code, results
}

func TestLabelsTheExamplePackage(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "shop")
	if err := os.CopyFS(dir, os.DirFS(examplePackage)); err != nil {
		t.Fatal(err)
	}

	code, results := call(t, dir, "team=payments")
	want := []string{
		`[info] apps/v1/Deployment default/shop metadata.labels.team (deployment.yaml): set to "payments"`,
		`[info] v1/Service default/shop metadata.labels.team (service.yaml): set to "payments"`,
	}
	if diff := cmp.Diff(want, results); code != 0 || diff != "" {
		t.Errorf("exit code %d, results (-want +got):\n%s", code, diff)
	}
	for _, name := range []string{"Kptfile", "deployment.yaml", "service.yaml"} {
		before := string(must(fs.ReadFile(os.DirFS(examplePackage), name)))
		want := strings.Replace(before, "    app: shop\nspec:", "    app: shop\n    team: 'payments'\nspec:", 1)
		if diff := cmp.Diff(want, string(must(fs.ReadFile(os.DirFS(dir), name)))); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}

	if code, results := call(t, dir, "team=payments"); code != 0 || len(results) > 0 {
		t.Errorf("second run: exit code %d, results %q; want 0 and none", code, results)
	}
}

func TestFailsWithoutTeam(t *testing.T) {
	t.Parallel()
	const list = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems: []\n"
	for name, input := range map[string]string{
		"no config":   list,
		"another key": list + "functionConfig: {apiVersion: v1, kind: ConfigMap, data: {owner: x}}\n",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var stdout bytes.Buffer
			code := run(strings.NewReader(input), &stdout, io.Discard)
			want := []krm.Result{{Severity: "error", Message: "function config has no data.team; pass team=NAME"}}
			if diff := cmp.Diff(want, must(krm.Inspect(stdout.Bytes()))); code != 1 || diff != "" {
				t.Errorf("exit code %d, results (-want +got):\n%s", code, diff)
			}
		})
	}
}
