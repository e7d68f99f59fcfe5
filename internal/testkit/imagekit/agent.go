package imagekit

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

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
