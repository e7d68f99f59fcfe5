//go:build e2e

// Package images runs the shipped compose file and manifests, and calls images on them as a user does.
//
// It needs REGISTRY, and DOCKER_HOST or KUBECONFIG, and takes none of them from a default. The engine or
// node must be on the tests' own machine: they pull from registries that the tests serve, and the
// tests dial Services.
package images

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

// slow is how long a test waits for containers or a cluster, on a machine that is busy with both.
const slow = 3 * time.Minute

var binDir, root string

func bin(name string) string { return filepath.Join(binDir, name) }

func TestMain(m *testing.M) {
	binDir, root = testkit.Must(os.MkdirTemp("", "e2e-bin-")), testkit.Must(filepath.Abs("../.."))
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", binDir, "./cmd/...", "./examples/set-team", "./e2e/testfunction")
	build.Dir, build.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	code := 1
	if output, err := build.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "cannot build: %v\n%s", err, output)
	} else {
		code = m.Run()
	}
	_ = os.RemoveAll(binDir)
	os.Exit(code)
}

func need(tb testing.TB, variable string) string {
	tb.Helper()
	if os.Getenv(variable) == "" {
		tb.Fatalf("this test needs %s", variable)
	}
	return os.Getenv(variable)
}

func unique(stem string) string { return stem + "-" + strings.ToLower(rand.Text()[:8]) }

func await(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	testkit.Within(tb, slow, 100*time.Millisecond, what, condition)
}

// tool is a program with its leading arguments, and further variables.
type tool struct{ args, env []string }

// try returns the standard output, and an error that holds the standard error.
func (c tool) try(stdin string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*slow)
	defer cancel()
	cmd := exec.CommandContext(ctx, c.args[0], append(c.args[1:len(c.args):len(c.args)], args...)...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stderr = root, append(os.Environ(), c.env...), strings.NewReader(stdin), &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%v: %w\n%s", cmd.Args, err, &stderr)
	}
	return strings.TrimSpace(string(output)), err
}

func (c tool) feed(tb testing.TB, stdin string, args ...string) string {
	tb.Helper()
	output, err := c.try(stdin, args...)
	if err != nil {
		tb.Fatal(err, output)
	}
	return output
}

func (c tool) run(tb testing.TB, args ...string) string {
	tb.Helper()
	return c.feed(tb, "", args...)
}

func write(tb testing.TB, path, content string) string {
	tb.Helper()
	testkit.Check(tb, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func mentions(tb testing.TB, text string, words ...string) {
	tb.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			tb.Errorf("%q does not mention %q", text, word)
		}
	}
}

// redisImage is REDIS_IMAGE, or else made of this machine's Redis.
func redisImage(tb testing.TB, prefix string) string {
	tb.Helper()
	if named := os.Getenv("REDIS_IMAGE"); named != "" {
		return named
	}
	programs := map[string]string{}
	for _, name := range []string{"redis-server", "redis-cli"} {
		path, err := exec.LookPath(name)
		if err != nil {
			tb.Fatalf("this test needs REDIS_IMAGE, or %s", name)
		}
		programs["/usr/local/bin/"+name] = path
	}
	imagekit.Push(tb, prefix+"/redis:7", imagekit.Spec{Programs: programs})
	return prefix + "/redis:7"
}
