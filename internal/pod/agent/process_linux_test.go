package agent_test

import (
	"strconv"
	"syscall"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestChildThatLeftTheGroupDoesNotHangTheCall(t *testing.T) {
	p := running(t, `setsid sh -c 'echo $$ >>pids; exec sleep 600' & until [ -s pids ]; do sleep 0.01; done; echo done`)
	t.Cleanup(func() { _ = syscall.Kill(testkit.Must(strconv.Atoi(p.pids(1)[0])), syscall.SIGKILL) })
	if got := p.output(); got != "done" {
		t.Errorf("got %q, want the parent's output", got)
	}
}
