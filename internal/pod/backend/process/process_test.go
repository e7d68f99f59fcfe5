package process

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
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

func write(t *testing.T, path string, content []byte) {
	t.Helper()
	testkit.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	testkit.Check(t, os.WriteFile(path, content, 0o600))
}

func wantEmpty(t *testing.T, dir string) {
	t.Helper()
	if left := testkit.Must(os.ReadDir(dir)); len(left) > 0 {
		t.Errorf("the folder still holds %v", left)
	}
}

func TestForeignFilesAreLeftAlone(t *testing.T) {
	for name, tc := range map[string]struct{ file, pod string }{
		"a file":               {"fleet/notes", "notes"},
		"a folder":             {"fleet/photos/cat.jpg", "photos"},
		"a pod with no name":   {"fleet/notes", ""},
		"the folder above all": {"notes", ".."},
	} {
		t.Run(name, func(t *testing.T) {
			root := filepath.Join(t.TempDir(), "state")
			b, path := open(filepath.Join(root, "fleet")), filepath.Join(root, tc.file)
			write(t, path, []byte("mine"))

			if pods, err := b.List(t.Context()); err != nil || len(pods) > 0 {
				t.Errorf("listed %v, %v; want no pod", pods, err)
			}
			if err := b.Delete(t.Context(), tc.pod); err != nil {
				t.Errorf("deleting a pod that does not exist: %v", err)
			}
			if _, err := os.Stat(path); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestStaleRecordsProcessIsNeverSignalled(t *testing.T) {
	// It has the id of an agent from before a reboot, and leads its group as that did.
	cmd := exec.Command("sleep", "600")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	bystander := testkit.Start(t, cmd)
	b, name := open(t.TempDir()), backendtest.NewName()
	write(t, b.path(name, recordFile), testkit.Must(json.Marshal(record{Format: format, Pool: "pool", PID: cmd.Process.Pid})))

	if pod := testkit.Must(b.Get(t.Context(), name)); pod.Exit == nil {
		t.Errorf("got %+v, want an exited pod", pod)
	}
	testkit.Check(t, b.Delete(t.Context(), name))
	wantEmpty(t, b.cfg.Dir)

	// The first fatal signal is the one that a process dies of.
	bystander.Stop(syscall.SIGALRM)
	if got := cmd.ProcessState.Sys().(syscall.WaitStatus).Signal(); got != syscall.SIGALRM {
		t.Errorf("the bystander was ended by %q", got)
	}
}

// Go's module cache is such a folder, and lies in the function's home.
func TestDeleteRemovesReadOnlyFolders(t *testing.T) {
	b := open(t.TempDir())
	pod := backendtest.Start(t, b, script(`mkdir -p ~/cache/module && touch ~/cache/module/file && chmod -R a-w ~/cache && echo made`))
	if got, err := backendtest.Call(t.Context(), pod, ""); err != nil || got != "made\n" {
		t.Fatalf("got %q, %v", got, err)
	}
	testkit.Check(t, b.Delete(t.Context(), pod.Name))
	wantEmpty(t, b.cfg.Dir)
}

func TestSecretIsForThisUserOnly(t *testing.T) {
	b := open(t.TempDir())
	pod := backendtest.Start(t, b, script("cat"))
	if mode := testkit.Must(os.Stat(b.path(pod.Name, recordFile))).Mode(); mode.Perm()&0o077 != 0 {
		t.Errorf("the record has mode %s", mode)
	}
}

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
