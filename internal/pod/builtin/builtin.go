// Package builtin lists the KRM functions that are part of the worker, and so need no image or pod, and decides whether a
// call runs in the worker or in a child process. The functions themselves are in its sub-packages, and whether one
// stands in for an image is decided where names are resolved.
package builtin

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/pod/builtin/applyreplacements"
	"github.com/fnfleet/fnfleet/internal/pod/builtin/sandbox"
	"github.com/fnfleet/fnfleet/internal/pod/builtin/setlabels"
	"github.com/fnfleet/fnfleet/internal/pod/builtin/setnamespace"
	"github.com/fnfleet/fnfleet/internal/pod/builtin/starlark"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// A Func takes a ResourceList and returns one, and may write a bounded amount
// to log. It is safe for concurrent use.
//
// When the function itself fails, as on a bad config, it returns both an error
// and a ResourceList that reports it. When ctx ends, it returns only ctx's
// error.
type Func func(ctx context.Context, input []byte, log io.Writer) (output []byte, err error)

// funcs has each function under its bare name, and as NAME:TAG for each tag of
// the kpt catalog's image that it stands in for. Add a tag only after a
// differential run against that tag's own binary, as docs/builtins.md describes.
var funcs = map[string]function{
	"apply-replacements":        {parse: krm.ParseList, edit: applyreplacements.Run},
	"apply-replacements:v0.1.1": {parse: krm.ParseListAsWritten, edit: applyreplacements.RunV011},
	"set-labels":                {parse: krm.ParseList, edit: setlabels.Run},
	"set-labels:v0.2.1":         {parse: krm.ParseListAsWritten, edit: setlabels.RunV021},
	"set-namespace":             {parse: krm.ParseList, edit: setnamespace.Run},
	"set-namespace:v0.4.1":      {parse: krm.ParseListAsWritten, edit: setnamespace.RunV041},
	"starlark":                  {script: starlark.Run, declines: starlark.NeedsImage},
	"starlark:v0.5.0":           {script: starlark.RunV050},
}

// A function is a built-in. It has either script, or both parse and edit.
type function struct {
	// script runs the script in the input's config.
	script func(input []byte, log io.Writer, maxSteps uint64) ([]byte, error)
	// edit changes the list that parse returns, in place.
	parse func([]byte) (*krm.List, error)
	edit  func(*krm.List) ([]krm.Finding, error)
	// declines is nil for a function that can do all that its image does.
	declines func(input []byte) bool
}

// ServeIfChild returns at once, unless a built-in function started this process
// to work in. A program that calls built-in functions must call it first thing
// in main, and a test in TestMain.
func ServeIfChild() {
	sandbox.Serve(func(req sandbox.Request, input []byte, log io.Writer) ([]byte, error) {
		return funcs[req.Function].serve(req, input, log)
	})
}

// Lookup returns the built-in function with the given name.
func Lookup(name string) (Func, bool) {
	f, ok := funcs[name]
	return func(ctx context.Context, input []byte, log io.Writer) ([]byte, error) {
		return f.call(ctx, name, input, log)
	}, ok
}

// Declines reports whether an input needs something that only the named
// function's real image has. If the built-in runs such an input anyway, it fails when it gets there, and says what it lacks.
func Declines(name string, input []byte) bool {
	declines := funcs[name].declines
	return declines != nil && declines(input)
}

// Names returns the bare names of the built-in functions, sorted.
func Names() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(funcs)), func(name string) bool { return strings.Contains(name, ":") })
}

// fail returns both cause and a ResourceList that reports it.
func fail(list *krm.List, cause error) ([]byte, error) {
	output, err := list.Drain(krm.Finding{Severity: krm.SeverityError, Message: cause.Error()})
	if err != nil {
		return nil, fmt.Errorf("report %w: %w", cause, err)
	}
	return output, cause
}

// catalogPrefixes are where kpt's catalog is and was published. Kptfiles may also leave the prefix out.
var catalogPrefixes = []string{"ghcr.io/kptdev/krm-functions-catalog/", "gcr.io/kpt-fn/", ""}

// ScriptImage is the image for a script that the bare name starlark [Declines].
const ScriptImage = "starlark:>=0.4 <0.6"

// StandInName returns the name by which [Lookup] finds a built-in function as it
// stands in for a tag of its image. With no tag, that is its bare name.
func StandInName(name, tag string) string {
	if tag == "" {
		return name
	}
	return name + ":" + tag
}

// Tags returns the tags of the catalog's image that the named built-in function can stand in for, sorted.
func Tags(name string) []string {
	var tags []string
	for key := range funcs {
		if tag, ok := strings.CutPrefix(key, name+":"); ok {
			tags = append(tags, tag)
		}
	}
	slices.Sort(tags)
	return tags
}

// Images returns the images that the named built-in function stands in for.
func Images(name string) []v1alpha1.ImageMatch {
	var matches []v1alpha1.ImageMatch
	for _, prefix := range catalogPrefixes {
		for _, tag := range Tags(name) {
			matches = append(matches, v1alpha1.ImageMatch{Image: prefix + name, Tag: tag})
		}
	}
	return matches
}
