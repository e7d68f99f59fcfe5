package process

import (
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/backend/backendtest"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestConformance(t *testing.T) {
	root := t.TempDir()
	backendtest.Run(t, backendtest.Harness{
		Open: func(_ *testing.T, fleet string) backend.Backend { return open(filepath.Join(root, fleet)) },
		Pool: script,
		Kill: func(t *testing.T, fleet string, pod backend.Pod) {
			t.Helper()
			testkit.Check(t, syscall.Kill(agentPID(t, open(filepath.Join(root, fleet)), pod.Name), syscall.SIGKILL))
		},
		Loopback: true,
	})
}

func TestPodOutlivesAKilledCreator(t *testing.T) {
	b := open(t.TempDir())
	creator, pod := createElsewhere(t, b, false)
	creator.Stop(syscall.SIGKILL)
	backendtest.WantEcho(t, pod)
}

func TestTetheredPodEndsWithAKilledCreator(t *testing.T) {
	b := open(t.TempDir())
	creator, pod := createElsewhere(t, b, true)
	backendtest.WantEcho(t, pod)
	pid := agentPID(t, b, pod.Name)

	creator.Stop(syscall.SIGKILL)
	backendtest.AwaitExit(t, b, pod.Name)
	wantEnded(t, strconv.Itoa(pid))
}

func TestChildrenAreTheLivePodsOfThisProcess(t *testing.T) {
	b := open(t.TempDir())
	createElsewhere(t, b, false)
	own := backendtest.Start(t, b, script("cat"))
	if diff := cmp.Diff([]backend.Pod{own}, b.Children()); diff != "" {
		t.Errorf("children (-want +got):\n%s", diff)
	}
	testkit.Check(t, b.Delete(t.Context(), own.Name))
	testkit.Eventually(t, "the deleted pod is no child", func() bool { return len(b.Children()) == 0 })
}

func TestAgentThatIgnoresSIGTERMIsKilled(t *testing.T) {
	b := testkit.Must(New(Config{Dir: t.TempDir(), Agent: []string{"sh", "-c", "trap '' TERM; echo $$ >pid; exec sleep 600", "agent"}}))
	name := newName(t, b)
	testkit.Must(b.Create(t.Context(), script("cat"), name, "secret"))
	pids := testkit.Lines(t, b.path(name, "work", "pid"), 1)

	testkit.Check(t, b.Delete(t.Context(), name))
	wantEnded(t, pids...)
}

func TestExitGivesTheAgentsFirstLine(t *testing.T) {
	b := testkit.Must(New(Config{Dir: t.TempDir(), Agent: []string{"sh", "-c", `printf 'cause\ndetail\n' >&2; exit 1`, "agent"}}))
	name := newName(t, b)
	testkit.Must(b.Create(t.Context(), script("cat"), name, "secret"))
	if got := backendtest.AwaitExit(t, b, name).Exit.Error(); !strings.HasSuffix(got, ": cause") {
		t.Errorf("got %q, want it to end in the cause", got)
	}
}

func TestFailedCreateIsUndoneByDelete(t *testing.T) {
	dir := t.TempDir()
	b := testkit.Must(New(Config{Dir: dir, Agent: []string{filepath.Join(dir, "no-agent")}}))
	name := backendtest.NewName()
	if _, err := b.Create(t.Context(), script("cat"), name, "secret"); err == nil || !strings.Contains(err.Error(), "no-agent") {
		t.Errorf("got error %v, want one that names the agent", err)
	}
	testkit.Check(t, b.Delete(t.Context(), name))
	wantEmpty(t, dir)
}
