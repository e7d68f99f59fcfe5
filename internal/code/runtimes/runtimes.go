// Package runtimes describes the fleet's own runtimes, Node and Python: their images, commands and installs, and how
// each wants a function's source. Any other runtime is a Fission environment, which brings its own server. The package
// starts and builds nothing, and the servers that run in pods are in package shims.
package runtimes

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/code/runtimes/shims"
	"github.com/fnfleet/fnfleet/internal/code/source"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// FilesVariable names the folder that a pod has [Own.Files] in.
const FilesVariable = "FNFLEET_RUNTIME_DIR"

// Own is one of the fleet's own runtimes.
type Own struct {
	Name v1alpha1.Runtime
	// Command starts the shim, which Files holds by file name.
	Command []string
	Files   map[string][]byte
	// Install is the build command for a source whose file Manifest lists dependencies. It runs with InstallEnv.
	Install    []string
	InstallEnv []v1alpha1.EnvVar
	Manifest   string

	// image returns the base image of a version, which may be "".
	image func(version string) string
	// extensions are those of its scripts, the usual one first.
	extensions []string
	// lists reports whether the content of Manifest names anything to install.
	lists func(manifest []byte) bool
}

var own = []*Own{
	{
		Name:       v1alpha1.RuntimeNodeJS,
		Command:    []string{"node", "$(" + FilesVariable + ")/runtime.cjs"},
		Files:      shims.NodeJS,
		Install:    []string{"npm", "install", "--omit=dev", "--no-audit", "--no-fund", "--no-update-notifier"},
		Manifest:   "package.json",
		image:      func(version string) string { return "docker.io/library/node:" + cmp.Or(version, "22") + "-slim" },
		extensions: []string{".js", ".mjs", ".cjs"},
		lists: func(manifest []byte) bool {
			var p struct{ Dependencies, OptionalDependencies map[string]any }
			// A malformed file counts as a list, so that npm reports what is wrong with it.
			return json.Unmarshal(manifest, &p) != nil || len(p.Dependencies)+len(p.OptionalDependencies) > 0
		},
	},
	{
		Name:    v1alpha1.RuntimePython,
		Command: []string{"python3", "-u", "$(" + FilesVariable + ")/runtime.py"},
		Files:   shims.Python,
		Install: []string{
			"python3", "-m", "pip", "install", "--disable-pip-version-check", "--no-input", "--target", ".packages", "-r", "requirements.txt",
		},
		// This variable makes Python check bytecode by its source's hash and not by its time, which a bundle does not keep.
		InstallEnv: []v1alpha1.EnvVar{{Name: "SOURCE_DATE_EPOCH", Value: "315532800"}},
		Manifest:   "requirements.txt",
		image: func(version string) string {
			return "docker.io/library/python:3." + cmp.Or(strings.TrimPrefix(version, "3"), "12") + "-slim"
		},
		extensions: []string{".py"},
		lists:      regexp.MustCompile(`(?m)^\s*[^#\s]`).Match,
	},
}

// Of returns one of the fleet's own runtimes, or nil for any other.
func Of(runtime v1alpha1.Runtime) *Own {
	for _, o := range own {
		if strings.TrimRight(string(runtime), "0123456789") == string(o.Name) {
			return o
		}
	}
	return nil
}

func (o *Own) isScript(name string) bool { return slices.Contains(o.extensions, path.Ext(name)) }

// NeedsInstall reports whether a bundle of source lists dependencies.
func (o *Own) NeedsInstall(source []byte) bool {
	manifest, err := bundle.ReadFile(source, o.Manifest)
	manifest, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), manifest) // bad input is replaced, not refused
	return err == nil && len(bytes.TrimSpace(manifest)) > 0 && o.lists(manifest)
}

// Images replaces the base images of runtimes, by their names with or without a version.
type Images map[v1alpha1.Runtime]string

// ParseImages reads settings of the form RUNTIME=IMAGE.
func ParseImages(settings []string) (Images, error) {
	images := Images{}
	for _, setting := range settings {
		name, ref, _ := strings.Cut(setting, "=")
		if _, err := image.Parse(ref); err != nil || Of(v1alpha1.Runtime(name)) == nil {
			return nil, fmt.Errorf("%q is not RUNTIME=IMAGE, with a runtime such as nodejs or python313", setting)
		}
		images[v1alpha1.Runtime(name)] = ref
	}
	return images, nil
}

// For returns the base image of a runtime, or "" if it is not one of the fleet's own.
func (images Images) For(runtime v1alpha1.Runtime) string {
	o := Of(runtime)
	if o == nil {
		return ""
	}
	return cmp.Or(images[runtime], images[o.Name], o.image(strings.TrimPrefix(string(runtime), string(o.Name))))
}

// startup matches the variables that an interpreter, or a library under it, reads only as it starts.
var startup = regexp.MustCompile(`^(NODE_|UV_|PYTHON|LD_|MALLOC_|GLIBC_|SSL_CERT_|OPENSSL_|LC_|(PATH|HOME|TMPDIR|TZ|LANG)=)`)

// SplitEnv divides NAME=value pairs into those that a runtime must start with, and those that can be set as code loads.
func SplitEnv(runtime v1alpha1.Runtime, env []string) (early, late []string) {
	for _, variable := range env {
		if Of(runtime) == nil || startup.MatchString(variable) {
			early = append(early, variable)
		} else {
			late = append(late, variable)
		}
	}
	return early, late
}

// installed holds the folders that tools fill on the author's machine. A build makes its own.
var installed = []string{"node_modules", ".packages", ".venv", "venv", "__pycache__"}

func isInstalled(rel string, _ bool) bool { return slices.Contains(installed, path.Base(rel)) }

// Guess infers a function's runtime from the handler's file, else from a list of dependencies, else from any script.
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
				return "", problem.Errorf(problem.Unknown, "it has files of both languages").WithFix("add --runtime nodejs or --runtime python")
			}
			found = o.Name
		}
		if found != "" {
			return found, nil
		}
	}
	return "", problem.Errorf(problem.Unknown, "it has no JavaScript or Python file").
		WithFix("compile it to one, or name a Fission environment with --runtime and --base-image")
}

// handlerFile returns the name of the handler's file, without its extension.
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
