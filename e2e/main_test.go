//go:build e2e

// Package e2e drives built binaries as a user does. Each test has a Redis and a fleet of its own.
package e2e

import (
	"cmp"
	"flag"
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
	flag.Parse()
	code, err := runAll(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runAll(m *testing.M) (code int, err error) {
	if err := checkBenchFlags(); err != nil {
		return 0, err
	}
	binDir = testkit.Must(os.MkdirTemp("", "e2e-bin-"))
	defer func() { _ = os.RemoveAll(binDir) }()
	if err := build(); err != nil {
		return 0, err
	}
	if code = m.Run(); code == 0 && flag.Lookup("test.bench").Value.String() != "" && !benchmarked {
		return 0, errNoBenchmark
	}
	return code, reportScore()
}

// build makes the binaries as "make build" does. If the tests have the race detector, so do the roles.
func build() error {
	roles := []string{"../cmd/fnfleet"}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		roles = append([]string{"-race"}, roles...)
	}
	return cmp.Or(goBuild(roles...), goBuild("-tags=grpcnotrace", "../cmd/fnfleet-agent", "./echoagent"),
		goBuild("../examples/set-team", "./testfunction", "./chaosfunction"))
}

func goBuild(args ...string) error {
	cmd := exec.Command("go", append([]string{"build", "-o", binDir}, args...)...)
	if args[0] != "-race" {
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot build: %w\n%s", err, output)
	}
	return nil
}

// environment is all that a process under test gets, so that no setting of this machine reaches it.
func environment(home string, more ...string) []string {
	return append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + home, "GORACE=atexit_sleep_ms=0"}, more...)
}
