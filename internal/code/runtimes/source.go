package runtimes

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/code/source"
)

// installed holds the folders that tools fill on the author's machine. A build makes its own.
var installed = []string{"node_modules", ".packages", ".venv", "venv", "__pycache__"}

func isInstalled(rel string, _ bool) bool { return slices.Contains(installed, path.Base(rel)) }

// Guess tells a function's runtime from its files: by the handler's, else by a list of dependencies, else by all.
func Guess(ctx context.Context, spec *v1alpha1.FunctionSpec) (v1alpha1.Runtime, error) {
	code, err := source.Fetch(ctx, spec.Source, source.Revision{}, source.Options{Unwrap: true, Skip: isInstalled})
	if err != nil {
		return "", err
	}
	names, err := bundle.Names(code)
	if err != nil {
		return "", err
	}
	for _, tells := range []func(o *Own, name string) bool{
		func(o *Own, name string) bool {
			return o.isScript(name) && strings.TrimSuffix(name, path.Ext(name)) == handlerFile(spec)
		},
		func(o *Own, name string) bool { return name == o.Manifest },
		(*Own).isScript,
	} {
		var found v1alpha1.Runtime
		for _, o := range own {
			if !slices.ContainsFunc(names, func(name string) bool { return tells(o, name) }) {
				continue
			}
			if found != "" {
				return "", errors.New("it has files of both languages; add --runtime nodejs or --runtime python")
			}
			found = o.Name
		}
		if found != "" {
			return found, nil
		}
	}
	return "", errors.New("it has no JavaScript or Python file; compile it to one, or name a Fission environment with --runtime and --base-image")
}

// handlerFile has no extension.
func handlerFile(spec *v1alpha1.FunctionSpec) string {
	file, _, _ := strings.Cut(spec.Handler, ".")
	return cmp.Or(file, "handler")
}

// SourceOptions says how a function's runtime wants its source.
func SourceOptions(spec *v1alpha1.FunctionSpec) source.Options {
	o := Of(spec.Runtime)
	if o == nil {
		return source.Options{Lone: func(string) string { return bundle.Lone }}
	}
	return source.Options{
		Unwrap: true,
		Skip:   isInstalled,
		Lone: func(name string) string {
			if o.isScript(name) {
				return name
			}
			return handlerFile(spec) + o.extensions[0]
		},
	}
}
