package process

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/fnfleet/fnfleet/internal/pod/backend/backendtest"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestDeleteKillsWhatTheAgentCouldNot(t *testing.T) {
	// Each child writes its own id, once it is where it will stay.
	const child = `sh -c 'echo $$ >>pids; exec sleep 600'`
	for name, tc := range map[string]struct {
		script             string
		killAgent, viaLink bool
	}{
		"the children of a killed agent":     {script: child + " & " + child + " & wait", killAgent: true},
		"children that left their group":     {script: "setsid " + child + " & setsid " + child + " & wait"},
		"through another path to the folder": {script: child + " & " + child + " & wait", killAgent: true, viaLink: true},
	} {
		t.Run(name, func(t *testing.T) {
			b := open(t.TempDir())
			pod := backendtest.Start(t, b, script(tc.script))
			go func() { _, _ = backendtest.Call(t.Context(), pod, "") }() // it ends with the pod
			pids := testkit.Lines(t, b.path(pod.Name, "work", "pids"), 2)
			if tc.killAgent {
				testkit.Check(t, syscall.Kill(agentPID(t, b, pod.Name), syscall.SIGKILL))
				backendtest.AwaitExit(t, b, pod.Name)
			}

			dir := b.cfg.Dir
			if tc.viaLink {
				dir = filepath.Join(t.TempDir(), "link")
				testkit.Check(t, os.Symlink(b.cfg.Dir, dir))
			}
			testkit.Check(t, open(dir).Delete(t.Context(), pod.Name))
			wantEnded(t, pids...)
		})
	}
}
