package runtimes

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/bundle"
	"github.com/fnfleet/fnfleet/internal/source"
)

// installed holds the folders that tools fill on the author's machine. A build makes its own.
var installed = []string{"node_modules", ".packages", ".venv", "venv", "__pycache__"}

// SourceOptions says how a function's runtime wants its source.
func SourceOptions(spec *v1alpha1.FunctionSpec) source.Options {
	o := Of(spec.Runtime)
	if o == nil {
		return source.Options{Lone: func(string) string { return bundle.Lone }}
	}
	return source.Options{
		Unwrap: true,
		Skip:   func(rel string, _ bool) bool { return slices.Contains(installed, path.Base(rel)) },
		Lone: func(name string) string {
			if o.isScript(name) {
				return name
			}
			file, _, _ := strings.Cut(spec.Handler, ".")
			return cmp.Or(file, "handler") + o.extensions[0]
		},
	}
}
