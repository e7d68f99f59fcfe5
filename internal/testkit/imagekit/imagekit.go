// Package imagekit makes images for tests out of this machine's own programs, so that no test needs
// the internet or an image builder. It can push them to a registry, but does not start one.
package imagekit

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// Spec describes an image for Linux.
type Spec struct {
	Entrypoint, Cmd, Env []string
	// Arch defaults to this machine's. It only labels the image.
	User, WorkingDir, Arch string
	// Files maps a path in the image to its content. Each is executable.
	Files map[string]string
	// Programs maps a path in the image to a file of this machine, whose shared libraries come along.
	Programs map[string]string
	// Folders are this machine's, and have the same paths in the image. Those inside them that Omit names are left out.
	Folders, Omit []string
	// Bare leaves out busybox, /tmp and PATH.
	Bare bool
}

// Registry returns the HOST:PORT of the registry that tests may push to.
func Registry(tb testing.TB) string {
	tb.Helper()
	registry := os.Getenv("REGISTRY")
	if registry == "" {
		tb.Fatal("this test needs a registry; set REGISTRY to the HOST:PORT of one that takes anonymous pushes")
	}
	return registry
}

// Build returns the image that spec describes. The same spec gives the same digest.
func Build(tb testing.TB, spec Spec) v1.Image {
	tb.Helper()
	config := v1.Config{Entrypoint: spec.Entrypoint, Cmd: spec.Cmd, Env: spec.Env, User: spec.User, WorkingDir: spec.WorkingDir}
	var layers []v1.Layer
	if !spec.Bare {
		base, err := busybox()
		testkit.Check(tb, err)
		layers = append(layers, base)
		if !slices.ContainsFunc(spec.Env, func(v string) bool { return strings.HasPrefix(v, "PATH=") }) {
			config.Env = append([]string{"PATH=/bin:/usr/local/bin"}, spec.Env...)
		}
	}
	// Runtimes refuse an image with no layer, so a bare one gets this even if it is empty.
	if spec.Bare || len(spec.Files)+len(spec.Programs)+len(spec.Folders) > 0 {
		own, err := spec.layer()
		testkit.Check(tb, err)
		layers = append(layers, own)
	}

	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: cmp.Or(spec.Arch, runtime.GOARCH), Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	testkit.Check(tb, err)
	img, err = mutate.AppendLayers(img, layers...)
	testkit.Check(tb, err)
	return img
}

// Push builds an image and pushes it to ref, which names its registry. It returns REPOSITORY@DIGEST.
func Push(tb testing.TB, ref string, spec Spec) (pinned string) {
	tb.Helper()
	Registry(tb)
	target, err := name.ParseReference(ref, name.Insecure, name.WithDefaultRegistry(""))
	testkit.Check(tb, err)
	if target.Context().RegistryStr() == "" {
		tb.Fatalf("%s names no registry; start it with imagekit.Registry", ref)
	}
	img := Build(tb, spec)
	transport := &http.Transport{DisableKeepAlives: true} // an idle connection would look like a leak
	testkit.Check(tb, remote.Write(target, img, remote.WithAuth(authn.Anonymous), remote.WithTransport(transport), remote.WithContext(tb.Context())))
	return target.Context().Name() + "@" + testkit.Must(img.Digest()).String()
}

func locate(tb testing.TB, program string) string {
	tb.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		tb.Fatalf("this test needs %s on its PATH", program)
	}
	return testkit.Must(filepath.EvalSymlinks(path))
}

// Node stands in for Node's stock image, with this machine's node and npm.
func Node(tb testing.TB) Spec {
	tb.Helper()
	node, npm := locate(tb, "node"), locate(tb, "npm")
	return Spec{
		Cmd: []string{"node"}, Env: []string{"PATH=/usr/local/bin:/bin:" + filepath.Dir(node)}, Programs: map[string]string{node: node},
		Folders: []string{filepath.Dir(filepath.Dir(npm))}, Omit: []string{"docs", "man"},
		Files: map[string]string{"/usr/local/bin/npm": "#!/bin/sh\nexec node " + npm + " \"$@\"\n"},
	}
}

// Python stands in for Python's stock image, with this machine's python3, but no pip.
func Python(tb testing.TB) Spec {
	tb.Helper()
	const where = "import os, sys; print(os.path.realpath(sys.executable), os.path.dirname(os.__file__), sep='\\n', end='')"
	python, library, _ := strings.Cut(string(testkit.Must(exec.Command(locate(tb, "python3"), "-c", where).Output())), "\n")
	return Spec{
		Cmd: []string{"python3"}, Programs: map[string]string{python: python}, Folders: []string{library},
		Omit:  []string{"__pycache__", "site-packages", "test", "idlelib", "ensurepip", "lib2to3", filepath.Base(configFolder(library))},
		Files: map[string]string{"/usr/local/bin/python3": "#!/bin/sh\nexec " + python + " \"$@\"\n"},
	}
}

// configFolder has a static copy of the interpreter, for programs that embed it.
func configFolder(library string) string {
	found, _ := filepath.Glob(filepath.Join(library, "config-*")) // the pattern is well formed
	return strings.Join(found, "")
}

// Agent returns the path of a static fnfleet-agent for Linux.
func Agent(tb testing.TB) string {
	tb.Helper()
	path, err := buildAgent()
	testkit.Check(tb, err)
	return path
}

var buildAgent = sync.OnceValues(func() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	path := self + "-agent" // go test removes the test binary's folder
	cmd := exec.Command("go", "build", "-tags=grpcnotrace", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "github.com/fnfleet/fnfleet/cmd/fnfleet-agent")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the agent: %w\n%s", err, out)
	}
	return path, nil
})
