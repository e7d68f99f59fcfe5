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

	"github.com/fnfleet/fnfleet/internal/builtin"
	"github.com/fnfleet/fnfleet/internal/krm"
)

const (
	header = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems:\n"
	item   = "- {apiVersion: example.com/v1, kind: Widget, metadata: {name: w, namespace: old, annotations: {config.kubernetes.io/path: w.yaml}}}\n"
)

func input(items int, namespace string) []byte {
	return []byte(header + strings.Repeat(item, items) +
		"functionConfig: {apiVersion: v1, kind: ConfigMap, data: {namespace: " + namespace + "}}\n")
}

func setNamespace(tb testing.TB) builtin.Func {
	tb.Helper()
	f, ok := builtin.Lookup("set-namespace")
	if !ok {
		tb.Fatal("set-namespace is not built in")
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
	if diff := cmp.Diff([]string{"apply-replacements", "set-namespace", "starlark"}, builtin.Names()); diff != "" {
		t.Errorf("names (-want +got):\n%s", diff)
	}
	if _, ok := builtin.Lookup("missing"); ok {
		t.Error("found a function that does not exist")
	}
}

func TestConcurrentCalls(t *testing.T) {
	t.Parallel()
	f := setNamespace(t)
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
		output, err := setNamespace(t)(t.Context(), in, io.Discard)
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
	if output, err := setNamespace(t)(ctx, input(1, "new"), io.Discard); output != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("got %q, %v; want only context.Canceled", output, err)
	}
}

func BenchmarkSetNamespace(b *testing.B) {
	for _, items := range []int{10, 100, 1000, 10000} {
		b.Run(fmt.Sprint(items), func(b *testing.B) {
			f, in := setNamespace(b), input(items, "new")
			for b.Loop() {
				if _, err := f(b.Context(), in, io.Discard); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
