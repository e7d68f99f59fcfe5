package builtin_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/fnfleet/fnfleet/internal/pod/builtin"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

const (
	header = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems:\n"
	item   = "- {apiVersion: example.com/v1, kind: Widget, metadata: {name: w, namespace: old, annotations: {config.kubernetes.io/path: w.yaml}}}\n"
)

func TestMain(m *testing.M) {
	builtin.ServeIfChild()
	goleak.VerifyTestMain(m)
}

func input(items int, namespace string) []byte {
	return []byte(header + strings.Repeat(item, items) +
		"functionConfig: {apiVersion: v1, kind: ConfigMap, data: {namespace: " + namespace + "}}\n")
}

func script(items int, source string) []byte {
	return fmt.Appendf(nil, "%s%sfunctionConfig: {apiVersion: v1, kind: ConfigMap, data: {source: %q}}\n", header, strings.Repeat(item, items), source)
}

func lookup(tb testing.TB, name string) builtin.Func {
	tb.Helper()
	f, ok := builtin.Lookup(name)
	if !ok {
		tb.Fatalf("%s is not built in", name)
	}
	return f
}

func wantResult(t *testing.T, output []byte, want krm.Result) {
	t.Helper()
	got, err := krm.Inspect(output)
	if diff := cmp.Diff([]krm.Result{want}, got); diff != "" {
		t.Errorf("error %v, results (-want +got):\n%s", err, diff)
	}
}

func TestRegistry(t *testing.T) {
	t.Parallel()
	if diff := cmp.Diff([]string{"apply-replacements", "set-labels", "set-namespace", "starlark"}, builtin.Names()); diff != "" {
		t.Errorf("names (-want +got):\n%s", diff)
	}
	if _, ok := builtin.Lookup("missing"); ok {
		t.Error("found a function that does not exist")
	}
}

func TestConcurrentCalls(t *testing.T) {
	t.Parallel()
	f := lookup(t, "set-namespace")
	var wg sync.WaitGroup
	for i := range 16 {
		wg.Go(func() {
			namespace := fmt.Sprint("ns", i)
			output, err := f(t.Context(), input(1, namespace), io.Discard)
			if err != nil {
				t.Error(err)
			}
			wantResult(t, output, krm.Result{
				Severity: "info", Message: fmt.Sprintf(`changed "old" to %q`, namespace),
				Resource: "example.com/v1/Widget " + namespace + "/w", Field: "metadata.namespace", File: "w.yaml",
			})
		})
	}
	wg.Wait()
}

func TestFailureIsAlsoAResult(t *testing.T) {
	t.Parallel()
	for _, in := range [][]byte{input(1, "''"), []byte("garbage")} {
		output, err := lookup(t, "set-namespace")(t.Context(), in, io.Discard)
		if err == nil {
			t.Fatalf("no error for %q", in)
		}
		wantResult(t, output, krm.Result{Severity: "error", Message: err.Error()})
	}
}

func TestCanceledCall(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if output, err := lookup(t, "set-namespace")(ctx, input(1, "new"), io.Discard); output != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("got %q, %v; want only context.Canceled", output, err)
	}
}

const relabel = `for r in ctx.resource_list["items"]: r["metadata"]["labels"] = {"seen": "yes"}`

func TestScriptsFailAlone(t *testing.T) {
	t.Parallel()
	f := lookup(t, "starlark")
	for name, tc := range map[string]struct{ source, want string }{
		"doubling":  {"s = 'x'\nwhile True: s += s", "memory limit"},
		"repeat":    {"'x' * 1000000000", "memory limit"},
		"range":     {"list(range(10000000000))", "memory limit"},
		"recursion": {"def f(): f()\nf()", "stack limit"},
		"fail":      {"fail('no')", "fail: no"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var log strings.Builder
			output, err := f(t.Context(), script(1, "print('begun')\n"+tc.source), &log)
			if err == nil || !strings.Contains(err.Error(), tc.want) || log.String() != "begun\n" {
				t.Fatalf("got error %v and log %q, want %s", err, &log, tc.want)
			}
			wantResult(t, output, krm.Result{Severity: "error", Message: err.Error()})
		})
	}
	t.Run("a large package", func(t *testing.T) {
		t.Parallel()
		output, err := f(t.Context(), script(5000, relabel), io.Discard)
		if got := strings.Count(string(output), `seen: "yes"`); got != 5000 || err != nil {
			t.Errorf("%d labels, error %v", got, err)
		}
	})
}

func TestDeclines(t *testing.T) {
	t.Parallel()
	in := script(1, "load('html.star', 'html')")
	if !builtin.Declines("starlark", in) || builtin.Declines("set-namespace", in) || builtin.Declines("starlark", script(1, relabel)) {
		t.Error("want only starlark to decline, and only a script that loads html.star")
	}
}

func BenchmarkStarlark(b *testing.B) {
	for _, items := range []int{1, 10, 100, 1000} {
		b.Run(fmt.Sprint(items), func(b *testing.B) {
			f, in := lookup(b, "starlark"), script(items, relabel)
			for b.Loop() {
				if _, err := f(b.Context(), in, io.Discard); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkSetNamespace(b *testing.B) {
	for _, items := range []int{10, 100, 1000, 10000} {
		for _, name := range []string{"set-namespace", "set-namespace:v0.4.1"} {
			b.Run(fmt.Sprint(items, "/", name), func(b *testing.B) {
				f, in := lookup(b, name), input(items, "new")
				for b.Loop() {
					if _, err := f(b.Context(), in, io.Discard); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
