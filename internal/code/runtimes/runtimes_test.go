package runtimes_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/code/source"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestImages(t *testing.T) {
	replaced := testkit.Must(runtimes.ParseImages([]string{"nodejs=mine:any", "nodejs24=mine:24"}))
	for _, c := range []struct {
		images  runtimes.Images
		runtime v1alpha1.Runtime
		want    string
	}{
		{nil, "nodejs", "docker.io/library/node:22-slim"}, {nil, "nodejs24", "docker.io/library/node:24-slim"},
		{nil, "python", "docker.io/library/python:3.12-slim"}, {nil, "python313", "docker.io/library/python:3.13-slim"}, {nil, "fission-v2", ""},
		{replaced, "nodejs20", "mine:any"}, {replaced, "nodejs24", "mine:24"},
	} {
		if got := c.images.For(c.runtime); got != c.want {
			t.Errorf("%s: got %q, want %q", c.runtime, got, c.want)
		}
	}
	for _, bad := range []string{"node:22", "ruby=ruby:3", "nodejs=", "nodejs-22=node:22", "python=Not An Image"} {
		if _, err := runtimes.ParseImages([]string{bad}); err == nil {
			t.Errorf("%q was taken", bad)
		}
	}
}

func TestOnlyListedDependenciesNeedABuild(t *testing.T) {
	for _, c := range []struct {
		runtime  v1alpha1.Runtime
		manifest string
		want     bool
	}{
		{"nodejs", " \n", false}, {"nodejs", `{"type": "module", "dependencies": {}, "devDependencies": {"a": "1"}}`, false},
		{"nodejs", `{"dependencies": {"a": "1"}}`, true}, {"nodejs", "\uFEFF" + `{"dependencies": {"a": "1"}}`, true}, {"nodejs", `{"dependencies": `, true},
		{"nodejs", "\uFEFF{}", false}, {"python", "\uFEFF# none yet\r\n\r\n", false}, {"python", "# one\r\n  requests\r\n", true},
	} {
		own := runtimes.Of(c.runtime)
		code := testkit.Must(source.Fetch(t.Context(), &v1alpha1.Source{Inline: map[string]string{own.Manifest: c.manifest, "other": ""}}, source.Revision{}, source.Options{}))
		if got := own.NeedsInstall(code); got != c.want {
			t.Errorf("%q: got %t", c.manifest, got)
		}
	}
}

func TestALoneFileIsNamedForItsHandler(t *testing.T) {
	for _, c := range []struct{ handler, name, want string }{
		{"", "", "handler.py"}, {"", "download", "handler.py"}, {"app.run", "", "app.py"}, {"app", "", "app.py"}, {"", "own.py", "own.py"},
	} {
		if got := runtimes.SourceOptions(&v1alpha1.FunctionSpec{Runtime: "python", Handler: c.handler}).Lone(c.name); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestSplitEnv(t *testing.T) {
	env := []string{"NODE_OPTIONS=-r x", "TZ=UTC", "TZAR=1", "PATHS=a", "A=PYTHON"}
	if early, late := runtimes.SplitEnv("nodejs", env); !slices.Equal(early, env[:2]) || !slices.Equal(late, env[2:]) {
		t.Errorf("got %q and %q", early, late)
	}
	if early, _ := runtimes.SplitEnv("fission-v2", env); !slices.Equal(early, env) {
		t.Errorf("an environment starts with %q", early)
	}
}

func TestGuess(t *testing.T) {
	for _, c := range []struct {
		handler, files string
		want           v1alpha1.Runtime
	}{
		{"", "handler.js tool.py", "nodejs"}, {"lib/orders.create", "lib/orders.py package.json", "python"},
		{"", "app.py static/page.js requirements.txt", "python"}, {"", "src/a.mjs", "nodejs"}, {"", "a.js b.py", ""}, {"", "handler.ts", ""},
	} {
		inline := map[string]string{}
		for name := range strings.FieldsSeq(c.files) {
			inline[name] = "text"
		}
		got, err := runtimes.Guess(t.Context(), &v1alpha1.FunctionSpec{Handler: c.handler, Source: &v1alpha1.Source{Inline: inline}})
		if got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}
