package render_test

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"
	k8syaml "sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/kptfile"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/protocol/render"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

type files = map[string]string

// pipeline returns a Kptfile with an annotation, if that is not "", and these mutators.
func pipeline(annotation string, mutators ...string) string {
	if annotation != "" {
		annotation = "kpt.dev/" + annotation + `: "true"`
	}
	return "apiVersion: kpt.dev/v1\nkind: Kptfile\nmetadata: {name: p, annotations: {" + annotation + "}}\npipeline:\n  mutators: [" +
		strings.Join(mutators, ", ") + "]\n"
}

func resource(name, trail string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\ndata:\n  trail: " + trail + " # who was here\n"
}

// mark adds its config's data.trail to that of each resource.
func mark(text string) string { return "{image: mark, configMap: {trail: " + text + "}}" }

func create(t *testing.T, content files) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range content {
		testkit.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		testkit.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

// read returns the files of a folder, but for its Kptfiles.
func read(t *testing.T, dir string) files {
	t.Helper()
	content := files{}
	testkit.Check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && entry.Name() != kptfile.Name {
			content[name] = string(testkit.Must(fs.ReadFile(os.DirFS(dir), name)))
		}
		return err
	}))
	return content
}

// functions runs each function in the test's process.
type functions struct {
	// meet lets no function "meet" return until as many as it counts have begun.
	meet sync.WaitGroup
	mu   sync.Mutex
	seen []string // the paths that the function "look" was given
}

func (*functions) Ended(string, *kptfile.Function, error) {}

func (r *functions) Run(_ context.Context, f *kptfile.Function, input []byte) ([]byte, error) {
	list := testkit.Must(krm.ParseList(input))
	setting := func(key string) string { return krm.Value(list.Config, "data", key) }
	place := func(item *yaml.Node) {
		for key, annotation := range map[string]string{"path": kioutil.PathAnnotation, "index": kioutil.IndexAnnotation} {
			if setting(key) != "" {
				krm.SetAnnotation(item, annotation, setting(key))
			}
		}
	}
	switch f.Image {
	case "fail":
		return nil, errors.New("it failed")
	case "meet":
		r.meet.Done()
		r.meet.Wait()
	case "json":
		return k8syaml.YAMLToJSON(input)
	case "delete":
		list.Items = nil
	case "generate":
		item := testkit.Must(krm.Parse([]byte(resource(setting("name"), "g"))))[0].Content[0]
		place(item)
		list.Items = append(list.Items, item)
	}
	for _, item := range list.Items {
		switch trail := krm.Get(item, "data", "trail"); {
		case f.Image == "look":
			r.mu.Lock()
			r.seen = append(r.seen, krm.Annotation(item, "internal.config.kubernetes.io/package-path")+" "+krm.PathOf(item))
			r.mu.Unlock()
		case trail == nil:
		case f.Image == "mark":
			trail.Value += setting("trail")
		case f.Image == "set":
			trail.Value = setting("trail")
		case f.Image == "comment":
			trail.Value += strings.Fields(trail.LineComment)[1]
		case f.Image == "move":
			place(item)
		}
	}
	return list.Encode()
}

func write(t *testing.T, tree *render.Tree) {
	t.Helper()
	staged := testkit.Must(tree.Draft.Stage())
	defer staged.Close()
	testkit.Must(staged.Commit())
}

func TestRender(t *testing.T) {
	t.Parallel()
	nested := func(annotation, middle string) files {
		return files{
			"Kptfile": pipeline(annotation, mark("R")), "r.yaml": resource("r", "x"),
			"a/Kptfile": pipeline("", mark("A"), middle), "a/a.yaml": resource("a", "x"),
			"a/d/c/Kptfile": pipeline("", mark("C")), "a/d/c/c.yaml": resource("c", "x"),
			"b/Kptfile": pipeline("", mark("B")), "b/b.yaml": resource("b", "x"),
		}
	}
	trails := func(r, a, c, b string) files {
		return files{"r.yaml": resource("r", r), "a/a.yaml": resource("a", a), "a/d/c/c.yaml": resource("c", c), "b/b.yaml": resource("b", b)}
	}
	one := func(mutators ...string) files {
		return files{"Kptfile": pipeline(""), "sub/Kptfile": pipeline("", mutators...), "sub/a.yaml": resource("a", "x")}
	}
	const onlyA = "selectors: [{name: a}]"
	for name, c := range map[string]struct {
		before, after files
		fails         string
	}{
		"subpackages first":  {before: nested("", mark("Z")), after: trails("xR", "xAZR", "xCAZR", "xBR")},
		"top down":           {before: nested("bfs-rendering", mark("Z")), after: trails("xR", "xRAZ", "xRAZC", "xRB")},
		"saved on a failure": {before: nested("save-on-render-failure", "{image: fail}"), after: trails("x", "xA", "xCA", "x"), fails: "a/Kptfile: line 5: it failed"},
		"selectors": {
			before: files{
				"Kptfile": pipeline("", "{image: delete, "+onlyA+"}", "{image: mark, configMap: {trail: M}, exclude: [{name: b}]}"),
				"a.yaml":  resource("a", "x") + "---\n" + resource("b", "x") + "---\n" + resource("c", "x"),
			},
			after: files{"a.yaml": resource("b", "x") + "---\n" + resource("c", "xM")},
		},
		"a validator changes nothing": {
			before: files{"Kptfile": pipeline("") + "  validators: [{image: delete}]\n", "a.yaml": resource("a", "x")},
			after:  files{"a.yaml": resource("a", "x")},
		},
		"a config as the function before left it": {
			before: files{"Kptfile": pipeline("", mark("M"), "{image: mark, configPath: ./c.yaml, "+onlyA+"}"), "a.yaml": resource("a", "x"), "c.yaml": resource("c", "c")},
			after:  files{"a.yaml": resource("a", "xMcM"), "c.yaml": resource("c", "cM")},
		},
		"comments outlive a function that drops them": {before: one("{image: json}", "{image: comment}"), after: files{"sub/a.yaml": resource("a", "xwho")}},
		"new files are in the function's package": {
			before: one("{image: generate, configMap: {name: m}}", "{image: generate, configMap: {name: k, path: /d/k.yaml}}", mark("M")),
			after:  files{"sub/a.yaml": resource("a", "xM"), "sub/configmap_m.yaml": resource("m", "gM"), "sub/d/k.yaml": resource("k", "gM")},
		},
		"a moved resource stays in its package": {
			before: files{"Kptfile": pipeline("", "{image: move, configMap: {path: b.yaml}}"), "sub/Kptfile": pipeline(""), "sub/a.yaml": resource("a", "x")},
			after:  files{"sub/b.yaml": resource("a", "x")},
		},
		"a path outside the package": {before: one("{image: move, configMap: {path: ../a.yaml}}"), fails: `"../a.yaml", which is outside the package`},
		"a place that is taken":      {before: one("{image: generate, configMap: {name: b, path: a.yaml, index: 0}}"), fails: "both have the index 0 in sub/a.yaml"},
		"a resource with no name":    {before: one("{image: generate}"), fails: "has no metadata.name"},
		"a file that is ignored": {
			before: files{"Kptfile": pipeline("", "{image: generate, configMap: {name: b, path: a.yaml}}"), ".krmignore": "a.yaml", "a.yaml": "mine"},
			fails:  "it exists and is not part of the package",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := create(t, c.before)
			before := read(t, dir)
			tree := testkit.Must(render.Load(dir, false))
			if err := tree.Run(t.Context(), new(functions)); (err != nil) != (c.fails != "") || err != nil && !strings.Contains(err.Error(), c.fails) {
				t.Fatalf("got the error %v, want %q", err, c.fails)
			}
			if diff := cmp.Diff(before, read(t, dir)); diff != "" {
				t.Errorf("running changed the disk (-want +got):\n%s", diff)
			}
			if write(t, tree); c.after == nil {
				c.after = before
			}
			if diff := cmp.Diff(c.after, read(t, dir)); diff != "" {
				t.Errorf("files (-want +got):\n%s", diff)
			}
		})
	}
}

func TestAFunctionSeesPathsAndOrderAsUnderKpt(t *testing.T) {
	t.Parallel()
	r := new(functions)
	dir := create(t, files{
		"Kptfile": pipeline(""), "p/Kptfile": pipeline("", "{image: look}"), "p/z/z.yaml": resource("z", "x"),
		"p/a/Kptfile": pipeline(""), "p/a/d/a.yaml": resource("a", "x"),
	})
	testkit.Check(t, testkit.Must(render.Load(dir, false)).Run(t.Context(), r))
	if diff := cmp.Diff([]string{". Kptfile", ". z/z.yaml", "a Kptfile", "a d/a.yaml"}, r.seen); diff != "" {
		t.Errorf("packages and paths (-want +got):\n%s", diff)
	}
}

func TestSiblingsRunSideBySide(t *testing.T) {
	t.Parallel()
	for _, annotation := range []string{"", "bfs-rendering"} {
		meet, r := pipeline("", "{image: meet}"), new(functions)
		tree := testkit.Must(render.Load(create(t, files{"Kptfile": pipeline(annotation), "a/Kptfile": meet, "b/Kptfile": meet, "c/Kptfile": meet}), false))
		r.meet.Add(3)
		ended := make(chan error, 1)
		go func() { ended <- tree.Run(t.Context(), r) }()
		testkit.Check(t, testkit.Receive(t, "the three pipelines to meet", ended))
	}
}

func TestAChangeThatIsUndoneIsNone(t *testing.T) {
	t.Parallel()
	set := func(text string) string { return "{image: set, configMap: {trail: " + text + "}}" }
	tree := testkit.Must(render.Load(create(t, files{
		"Kptfile": pipeline("", set("x")), "a/Kptfile": pipeline("", set("'true'")), "a/a.yaml": resource("a", "x"),
	}), false))
	testkit.Check(t, tree.Run(t.Context(), new(functions)))
	if changes := tree.Draft.Changes(); len(changes) > 0 {
		t.Errorf("got the changes %v", changes)
	}
}

func TestAFileKeepsItsLineEndingsAndItsSecrecy(t *testing.T) {
	t.Parallel()
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	move := func(to string) string { return "{image: move, configMap: {path: " + to + "}, selectors: [{name: s}]}" }
	dir := create(t, files{
		"Kptfile": pipeline("", mark("A"), move("t.yaml"), move("u.yaml"), mark("B")), "a.yaml": windows(resource("a", "x")), "s.yaml": resource("s", "x"),
	})
	tree, copied := testkit.Must(render.Load(dir, false)), filepath.Join(t.TempDir(), "new")
	testkit.Check(t, tree.Run(t.Context(), new(functions)))
	testkit.Check(t, tree.Draft.Export(copied))
	write(t, tree)
	for _, dir := range []string{dir, copied} {
		if diff := cmp.Diff(files{"a.yaml": windows(resource("a", "xAB")), "u.yaml": resource("s", "xAB")}, read(t, dir)); diff != "" {
			t.Errorf("files (-want +got):\n%s", diff)
		}
		if mode := testkit.Must(os.Stat(filepath.Join(dir, "u.yaml"))).Mode(); mode != 0o600 {
			t.Errorf("u.yaml has the mode %v, and s.yaml was private", mode)
		}
	}
}

func TestLoadRefuses(t *testing.T) {
	t.Parallel()
	outside := create(t, files{"c.yaml": resource("c", "x")})
	others := files{
		"two.yaml": resource("a", "x") + "---\n" + resource("b", "x"), ".krmignore": "ignored.yaml", "ignored.yaml": resource("i", "x"),
		"sub/Kptfile": pipeline(""), "sub/c.yaml": resource("c", "x"), "kustomization.yaml": "resources: []",
	}
	config := func(path string) files { return files{"Kptfile": pipeline("", "{image: a, configPath: "+path+"}")} }
	cases := map[string]files{
		"has no Kptfile": {},
		`Kptfile: line 5: pipeline.mutators[0].configPath is "c.yaml", which does not exist`: config("c.yaml"),
		"has 2 resources":                  config("two.yaml"),
		"holds no resource of the package": config("ignored.yaml"),
		"is in the subpackage":             config("sub/c.yaml"),
		"link.yaml, which is not part":     config("link.yaml"),
		"linked, which is not part":        config("linked/c.yaml"),
		"add --allow-exec":                 {"Kptfile": pipeline(""), "sub/Kptfile": pipeline("", "{exec: cat}")},
		"sub/Kptfile: line 1: invalid":     {"Kptfile": pipeline(""), "sub/Kptfile": "a: b: c"},
		"values.yaml has a document":       {"Kptfile": pipeline(""), "values.yaml": "a: b"},
		"with no metadata.name":            {"Kptfile": pipeline(""), "a.yaml": resource("", "x")},
	}
	for _, want := range slices.Sorted(maps.Keys(cases)) {
		content := maps.Clone(others)
		maps.Copy(content, cases[want])
		dir := create(t, content)
		testkit.Check(t, os.Symlink(filepath.Join(outside, "c.yaml"), filepath.Join(dir, "link.yaml")))
		testkit.Check(t, os.Symlink(outside, filepath.Join(dir, "linked")))
		if _, err := render.Load(dir, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
}
