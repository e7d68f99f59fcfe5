// Package builtin holds the KRM functions that run inside the worker, with no
// process or pod to start.
package builtin

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/builtin/setnamespace"
	"github.com/fnfleet/fnfleet/internal/krm"
)

// A Func takes a ResourceList and returns one. It is safe for concurrent use.
//
// When the function itself fails, as on a bad config, it returns both an error
// and a ResourceList that reports it. When ctx ends, it returns only ctx's
// error.
type Func func(ctx context.Context, input []byte) (output []byte, err error)

var funcs = map[string]struct {
	run Func
	// versions are those of the kpt catalog's image of the same name that run
	// stands in for.
	versions string
}{
	"set-namespace": {adapt(setnamespace.Run), "~0.4"},
}

// catalogPrefixes are where kpt's catalog is and was published. Kptfiles may
// also leave the prefix out.
var catalogPrefixes = []string{"ghcr.io/kptdev/krm-functions-catalog/", "gcr.io/kpt-fn/", ""}

// Lookup returns the built-in function with the given name.
func Lookup(name string) (Func, bool) {
	f, ok := funcs[name]
	return f.run, ok
}

// Images returns the images that the named built-in function stands in for.
func Images(name string) []v1alpha1.ImageMatch {
	var matches []v1alpha1.ImageMatch
	for _, prefix := range catalogPrefixes {
		matches = append(matches, v1alpha1.ImageMatch{Image: prefix + name, Versions: funcs[name].versions})
	}
	return matches
}

// Names returns the names of the built-in functions, sorted.
func Names() []string {
	return slices.Sorted(maps.Keys(funcs))
}

// adapt makes a Func of a function that edits a list in place, and that
// leaves the list alone if it fails.
func adapt(run func(*krm.List) ([]krm.Finding, error)) Func {
	return func(ctx context.Context, input []byte) ([]byte, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		list, err := krm.ParseList(input)
		if err != nil {
			return fail(new(krm.List), fmt.Errorf("input is not a ResourceList: %w", err))
		}
		findings, err := run(list)
		if err != nil {
			return fail(list, err)
		}
		// Encoding is the slowest step, so see first that someone still waits.
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return list.Encode(findings...)
	}
}

func fail(list *krm.List, cause error) ([]byte, error) {
	output, err := list.Encode(krm.Finding{Severity: krm.SeverityError, Message: cause.Error()})
	if err != nil {
		return nil, fmt.Errorf("report %w: %w", cause, err)
	}
	return output, cause
}
