package process

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/fnfleet/fnfleet/internal/pod/backend/backendtest"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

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
