package process

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/backend/backendtest"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// The test binary also plays the agent, and a worker that creates a pod.
const asAgent, asCreator = "as-agent", "as-creator"

func TestMain(m *testing.M) {
	switch {
	case len(os.Args) > 1 && os.Args[1] == asAgent:
		// Under the race detector os.Exit lingers for a second.
		syscall.Exit(agent.Run(os.Args[2:]))
	case len(os.Args) > 1 && os.Args[1] == asCreator:
		b := testkit.Must(New(Config{Dir: os.Args[2], Agent: realAgent(), Tethered: os.Args[4] == "true"}))
		testkit.Must(b.Create(context.Background(), script("cat"), os.Args[3], "secret"))
		fmt.Println("created")
		_, _ = io.Copy(io.Discard, os.Stdin)
	default:
		goleak.VerifyTestMain(m)
	}
}

func realAgent() []string { return []string{testkit.Must(os.Executable()), asAgent} }

func script(text string) *pool.Pool {
	return pool.New(pool.Spec{Function: "test", Protocol: v1alpha1.ProtocolStdio, Command: []string{"sh", "-c", text}}, pool.Limits{}, 1)
}

func open(dir string) *Backend { return testkit.Must(New(Config{Dir: dir, Agent: realAgent()})) }

// newName returns the name of a pod that is deleted when the test ends.
func newName(t *testing.T, b *Backend) string {
	t.Helper()
	name := backendtest.NewName()
	t.Cleanup(func() { testkit.Check(t, b.Delete(context.WithoutCancel(t.Context()), name)) })
	return name
}

// createElsewhere has another process create a pod that runs cat, and returns both.
func createElsewhere(t *testing.T, b *Backend, tethered bool) (*testkit.Process, backend.Pod) {
	t.Helper()
	name := newName(t, b)
	cmd := exec.Command(testkit.Must(os.Executable()), asCreator, b.cfg.Dir, name, strconv.FormatBool(tethered))
	out := testkit.Must(os.Create(filepath.Join(t.TempDir(), "out")))
	defer func() { _ = out.Close() }()
	cmd.Stdout, cmd.Stderr = out, out
	testkit.Must(cmd.StdinPipe())
	creator := testkit.Start(t, cmd)
	if lines := testkit.Lines(t, out.Name(), 1); lines[0] != "created" {
		t.Fatalf("the creator printed %q", lines)
	}
	pod := testkit.Must(b.Get(t.Context(), name))
	backendtest.Load(t, pod, script("cat"))
	return creator, pod
}

func agentPID(t *testing.T, b *Backend, name string) int {
	t.Helper()
	r, alive, err := readRecord(b.path(name, recordFile))
	if err != nil || !alive || r.PID <= 0 {
		t.Fatalf("pod %s has no live agent: %v", name, err)
	}
	return r.PID
}

func wantEnded(t *testing.T, pids ...string) {
	t.Helper()
	for _, pid := range pids {
		testkit.Eventually(t, "process "+pid+" has ended", func() bool { return !testkit.Alive(pid) })
	}
}
