//go:build e2e

// Package e2e drives built binaries as a user does. Each test has a Redis and a fleet of its own.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

var binDir string

func bin(name string) string { return filepath.Join(binDir, name) }

func TestMain(m *testing.M) {
	binDir = testkit.Must(os.MkdirTemp("", "e2e-bin-"))
	code := 1
	if output, err := build(); err != nil {
		fmt.Fprintf(os.Stderr, "cannot build: %v\n%s", err, output)
	} else {
		code = m.Run()
	}
	if err := reportScore(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	_ = os.RemoveAll(binDir)
	os.Exit(code)
}

// build makes the binaries as "make build" does. If the tests have the race detector, so do the roles.
func build() ([]byte, error) {
	cmd := exec.Command("go", "build", "-o", binDir, "../cmd/...", "../examples/set-team", "./echoagent", "./testfunction", "./chaosfunction")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := cmd.CombinedOutput()
	if info, _ := debug.ReadBuildInfo(); err == nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return exec.Command("go", "build", "-race", "-o", binDir, "../cmd/fnfleet").CombinedOutput()
	}
	return output, err
}

// environment is all that a process under test gets, so that no setting of this machine reaches it.
func environment(home string, more ...string) []string {
	return append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + home, "GORACE=atexit_sleep_ms=0"}, more...)
}
