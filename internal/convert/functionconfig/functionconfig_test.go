package functionconfig_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/convert/functionconfig"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func newRunner() *functionconfig.Runner {
	r := functionconfig.DefaultRunner()
	r.Folder, r.Names = "/functions", image.Names{DefaultPrefix: "example.com/default"}
	return r
}

// config is an object whose spec begins on line 5. Each of fields is a line of that.
func config(name string, fields ...string) string {
	return "apiVersion: config.porch.kpt.dev/v1alpha1\nkind: FunctionConfig\nmetadata: {name: " + name + "}\nspec:\n  " + strings.Join(fields, "\n  ") + "\n"
}

func parse(r *functionconfig.Runner, documents ...string) ([]*v1alpha1.Function, error) {
	objects, err := r.Formats().ParseFiles([]definition.File{{Path: "fn.yaml", Content: strings.Join(documents, "---\n")}})
	return definition.FunctionsOf(objects), err
}

func load(t *testing.T, r *functionconfig.Runner, documents ...string) *catalog.Snapshot {
	t.Helper()
	functions, err := parse(r, documents...)
	testkit.Check(t, err)
	return testkit.Must(catalog.New(testkit.Redis(t), "test").Put(t.Context(), functions))
}

// executor says what takes a call: "built-in NAME", a binary's path, or "pod".
func executor(r *functionconfig.Runner, functions *catalog.Snapshot, name, constraint string) string {
	entry, err := functions.Resolve(catalog.Query{Name: name, Range: constraint, Names: r.Names, RunsImages: true})
	switch {
	case err != nil:
		return "pod"
	case entry.Function.Spec.Builtin != "":
		return "built-in " + entry.Function.Spec.Builtin
	}
	return entry.Function.Spec.Command[0]
}

func TestWhichExecutorTakesACall(t *testing.T) {
	r := newRunner()
	documents := []string{
		config("set-namespace", "image: set-namespace", `prefixes: ["", example.com/other/]`, "podExecutor: {tags: [v0.4.0]}",
			"goExecutor: {tags: [v0.4.1, v0.4.5, v0.4.9]}", "binaryExecutor: {tags: [v0.4.1, v0.4.5, v0.4.2, v0.3.0, nightly], path: ns}"),
		config("bare", "image: bare", "binaryExecutor: {tags: [v1], path: /functions/sub/../bare}"),
		config("ranged", "image: with_underscore", `prefixes: [""]`, `binaryExecutor: {tags: [">=1.2 <2", 3.10], path: ranged}`),
		config("starlark", "image: starlark", `prefixes: [""]`, "goExecutor: {id: script, tags: [v0.5.0]}"),
		config("renamed", "image: replace", `prefixes: [""]`, "goExecutor: {id: apply-replacements, tags: [v1, v0.1.1]}"),
	}
	functions := load(t, r, documents...)
	for _, tc := range []struct{ name, constraint, want string }{
		{"set-namespace:v0.4.1", "", "built-in set-namespace"},
		{"example.com/default/set-namespace:v0.4.1", "", "built-in set-namespace"},
		{"example.com/other/set-namespace:v0.4.2", "", "/functions/ns"},
		{"set-namespace:nightly", "", "/functions/ns"},
		{"set-namespace:v0.4.0", "", "pod"},
		// The built-in is listed for these, but is not known to give their results.
		{"set-namespace:v0.4.5", "", "/functions/ns"},
		{"set-namespace:v0.4.9", "", "pod"},
		{"replace:v1", "", "pod"},
		{"set-namespace:v0.4", "", "pod"},
		{"set-namespace:0.4.2", "", "pod"},
		{"set-namespace:latest", "", "pod"},
		{"set-namespace", "", "built-in set-namespace"}, // a function's own name
		{"example.org/set-namespace:v0.4.2", "", "pod"},
		{"example.com/other/deeper/set-namespace:v0.4.2", "", "pod"},
		{"set-namespace:v0.4.2@sha256:" + strings.Repeat("ab", 32), "", "pod"},

		{"set-namespace:v0.4.1", "v0.4.1", "built-in set-namespace"},
		{"set-namespace:v0.4", "v0.4", "/functions/ns"},
		{"set-namespace:<0.4.5", "<0.4.5", "/functions/ns"},
		{"set-namespace:0.4.2", "0.4.2", "/functions/ns"},
		{"set-namespace:>=1", ">=1", "pod"},

		{"bare:v1", "", "/functions/bare"},
		{"example.com/default/bare:v1", "", "pod"},
		{"with_underscore:v1.9.0", "", "/functions/ranged"},
		{"with_underscore:3.10", "", "/functions/ranged"},
		{"with_underscore:v2.0.0", "", "pod"},
		{"script:v0.5.0", "", "built-in starlark"},
		{"starlark:v0.5.0", "", "built-in starlark"},
		{"replace:v0.1.1", "", "built-in apply-replacements"},
	} {
		if got := executor(r, functions, tc.name, tc.constraint); got != tc.want {
			t.Errorf("%s with the constraint %q went to %s, want %s", tc.name, tc.constraint, got, tc.want)
		}
	}

	r.Binaries = false
	if got := executor(r, load(t, r, documents...), "set-namespace:v0.4.2", ""); got != "pod" {
		t.Errorf("with binaries disabled, a call went to %s", got)
	}
}

func TestPodLimits(t *testing.T) {
	r := newRunner()
	r.MaxPods, r.QueueLength, r.Retries = 7, 8, 4
	functions, err := parse(r,
		config("own", "image: own", "prefixes: [example.com/first, example.com/second]",
			"podExecutor: {tags: [v1, v2], timeToLive: 90s, maxParallelExecutions: 3, preferredMaxQueueLength: 5}"),
		config("unset", "image: unset", "podExecutor: {timeToLive: -1s, maxParallelExecutions: 0, preferredMaxQueueLength: -1}"),
		config("object", "image: picture", `prefixes: [""]`, `podExecutor: {tags: ["~1.2"], maxParallelExecutions: 2}`))
	testkit.Check(t, err)
	snapshot := testkit.Must(catalog.New(testkit.Redis(t), "test").Put(t.Context(), append(functions, r.Profile())))

	for name, want := range map[string]string{
		"example.com/first/own:v1": "3 pods of 5 for 1m30s, 5 attempts, warming example.com/first/own:v1",
		"example.org/any/own:v9":   "3 pods of 5 for 1m30s, 5 attempts, warming example.com/first/own:v1",
		"unset":                    "7 pods of 8 for 30m0s, 5 attempts, warming ",
		"picture:v1":               "2 pods of 8 for 30m0s, 5 attempts, warming example.com/default/picture:~1.2",
		"object:v1":                "2 pods of 8 for 30m0s, 5 attempts, warming example.com/default/picture:~1.2",
		"example.com/stranger:v1":  "7 pods of 8 for 30m0s, 5 attempts, warming ",
	} {
		s := snapshot.Profile(name, r.Names).Function.Spec
		got := fmt.Sprintf("%d pods of %d for %s, %d attempts, warming %s", *s.Pods.Max, *s.Pods.Concurrency, s.Pods.IdleTimeout.Duration, *s.MaxAttempts, s.Pods.WarmUp)
		if got != want || s.Pods.Burst != 8 {
			t.Errorf("%s: got %s and a burst of %d, want %s and 8", name, got, s.Pods.Burst, want)
		}
	}

	r.WarmUp = false
	if got := load(t, r, config("own", "image: own", "podExecutor: {tags: [v1]}")).ByName("own.pod").Function.Spec.Pods.WarmUp; got != "" {
		t.Errorf("with warm-up off, %s is warmed", got)
	}
}

// An empty list replaces the template's, so it must not be lost on its way through Redis.
func TestOverridesKeepWhatIsEmpty(t *testing.T) {
	s := load(t, newRunner(), config("fn", "image: fn", `podExecutor: {templateOverrides: {serviceAccountName: own, securityContext: {runAsUser: 7},
    initContainer: {resources: {limits: {cpu: 1}}}, container: {env: [], resources: {requests: {}}}}}`)).ByName("fn.pod").Function.Spec
	o := s.TemplateOverrides
	got := []any{s.ServiceAccountName, *o.SecurityContext.RunAsUser, o.InitContainer.Resources.Limits.Cpu().String(),
		o.Container.Env != nil, o.Container.EnvFrom != nil, o.Container.Resources.Requests != nil, o.Container.Resources.Limits != nil}
	if diff := cmp.Diff([]any{"own", int64(7), "1", true, false, true, false}, got); diff != "" {
		t.Errorf("overrides (-want +got):\n%s", diff)
	}
}

func TestErrors(t *testing.T) {
	const pod = "podExecutor: {}"
	binary := func(path string) string {
		return config("fn", "image: fn", "binaryExecutor: {tags: [v1], path: "+path+"}")
	}
	for _, tc := range [][]string{
		{config("fn", pod), "spec.image"},
		{config("fn", "image: example.com/fn", pod), "line 5: spec.image", "prefixes"},
		{config("fn", "image: fn:v1", pod), "line 5: spec.image", "tags"},
		{config("fn", "image: fn"), "no executor"},
		{config("fn", "image: fn", `prefixes: ["https://example.com"]`, pod), "line 6: spec.prefixes[0]"},
		{config("fn", "image: fn", "podExecutor: {timeToLive: 30}"), "line 6: spec.podExecutor.timeToLive", "unit"},
		{config("fn", "image: fn", `podExecutor: {tags: ["v 1!"]}`), "line 6: spec.podExecutor.tags[0]"},
		{config("fn", "image: fn", "podExecutor: {templateOverrides: {serviceAccountName: Not Valid}}"), "templateOverrides.serviceAccountName"},
		{config("fn", "image: fn", "podExecuter: {}"), "line 6: spec.podExecuter", "unknown field"},
		{config("fn", "image: fn", "binaryExecutor: {path: fn}"), "spec.binaryExecutor.tags"},
		{config("fn", "image: fn", "goExecutor: {tags: [v1]}"), "line 6: spec.goExecutor", "set-namespace"},
		{binary(`""`), "line 6: spec.binaryExecutor.path"},
		{binary("../bin/sh"), "functions folder"},
		{binary("sub/../../functions-too/fn"), "functions folder"},
		{binary("/bin/sh"), "functions folder"},
		{binary("/functions-too/fn"), "functions folder"},
		{binary("/functions"), "functions folder"},
		{config("one", "image: fn", pod) + "---\n" + config("two", "image: fn", "binaryExecutor: {tags: [v1], path: fn}"), "line 10: image fn is also configured by FunctionConfig/one"},
	} {
		_, err := parse(newRunner(), tc[0])
		for _, word := range append(tc[1:], "fn.yaml: ") {
			if err == nil || !strings.Contains(err.Error(), word) {
				t.Errorf("got %v, want an error with %q for\n%s", err, word, tc[0])
			}
		}
	}
}
