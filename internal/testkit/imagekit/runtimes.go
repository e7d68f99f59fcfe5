package imagekit

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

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
