package builtin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func listOf(specs ...string) []byte {
	list := []byte("apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems:\n")
	for _, spec := range specs {
		list = fmt.Appendf(list, "- {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: %s}\n", spec)
	}
	return list
}

func flatList(n int) string { return "[" + strings.Repeat("a,", n) + "]" }

const toProd = "functionConfig: {apiVersion: v1, kind: ConfigMap, data: {namespace: prod}}\n"

// withoutChildren takes all their room until the test ends, so such a test does not run beside others. A call that
// needs a child then waits until its context ends.
func withoutChildren(t *testing.T) {
	t.Helper()
	t.Cleanup(testkit.Must(membudget.Heavy.Reserve(t.Context(), membudget.Heavy.Size())))
}

func TestTooManyValuesAreRefusedBeforeTheyAreParsed(t *testing.T) {
	withoutChildren(t)
	many := make([]string, 1+maxNodes/(maxResourceNodes/2))
	for i := range many {
		many[i] = flatList(maxResourceNodes / 2)
	}
	for want, input := range map[string][]byte{
		`line 4: "v1/Pod p" has more than 250000 keys and values; split it`: listOf(flatList(maxResourceNodes)),
		"and the limit is 2000000; split the package":                       listOf(many...),
	} {
		for _, name := range Names() {
			f, _ := Lookup(name)
			if output, err := f(t.Context(), input, io.Discard); err == nil || !strings.Contains(err.Error(), want) || len(output) > 1000 {
				t.Errorf("%s: got %d bytes and error %v, want %s", name, len(output), err, want)
			}
		}
	}
}

func TestOnlySmallCallsRunInTheWorker(t *testing.T) {
	withoutChildren(t)
	const never = 1 << 40
	deep := strings.Repeat(`{"a":`, 900) + "[" + strings.Repeat("1,", 4000) + "1]" + strings.Repeat("}", 900)
	for name, tc := range map[string]struct {
		input    []byte
		growth   int
		inWorker bool
	}{
		"small":      {listOf("a"), smallGrowth, true},
		"many nodes": {listOf(flatList(20_000)), 0, false},
		"aliases":    {listOf("&a [1]", "*a"), 0, false},
		"growth":     {listOf("a"), never, false},
		"deep":       {[]byte(`{"apiVersion":"config.kubernetes.io/v1","kind":"ResourceList","items":[` + deep + "]}"), 0, false},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		f := function{parse: krm.ParseList, edit: func(list *krm.List) ([]krm.Finding, error) { return nil, list.Grow(tc.growth) }}
		if _, err := f.call(&endsWhenAwaited{ctx, cancel}, "", tc.input, io.Discard); (err == nil) != tc.inWorker || err != nil && !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got error %v", name, err)
		}
		cancel()
	}
}

// endsWhenAwaited is a context that ends as soon as something waits on it.
type endsWhenAwaited struct {
	context.Context
	cancel func()
}

func (c *endsWhenAwaited) Done() <-chan struct{} {
	c.cancel()
	return c.Context.Done()
}

func TestAChildGivesTheWorkersResult(t *testing.T) {
	t.Parallel()
	input := append(listOf(flatList(20_000)), toProd...)
	f, _ := Lookup("set-namespace")
	got, err := f(t.Context(), input, io.Discard)
	if want := testkit.Must(funcs["set-namespace"].run(input, smallGrowth, 1<<20)); err != nil || string(got) != string(want) {
		t.Errorf("got %d bytes and error %v, want %d", len(got), err, len(want))
	}
	if output, err := f(WithMaxOutput(t.Context(), int64(len(got)-1)), input, io.Discard); output != nil || !errors.Is(err, ErrOutputTooLarge) {
		t.Errorf("over the limit: got %d bytes and error %v", len(output), err)
	}
}

func TestAFailedCallReturnsTheResourcesAsTheyCame(t *testing.T) {
	t.Parallel()
	f := function{parse: krm.ParseList, edit: func(list *krm.List) ([]krm.Finding, error) {
		if list.IsDisposable {
			krm.Set(list.Items[0], "spec", krm.String("half done"))
		}
		return nil, fmt.Errorf("disposable: %t", list.IsDisposable)
	}}
	output, err := f.call(t.Context(), "", listOf("untouched"), io.Discard)
	if fmt.Sprint(err) != "disposable: true" || !strings.Contains(string(output), "spec: untouched") {
		t.Errorf("got error %v and\n%s", err, output)
	}
}
