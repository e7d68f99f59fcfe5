package agent

import (
	"testing"
	"time"
)

func setFor[T any](t *testing.T, variable *T, value T) {
	t.Helper()
	before := *variable
	*variable = value
	t.Cleanup(func() { *variable = before })
}

// SetCgroupRoot has agents read a container's memory from a folder, for the rest of the test.
func SetCgroupRoot(t *testing.T, dir string) {
	t.Helper()
	setFor(t, &cgroupRoot, dir)
}

// SetSpareIdleTime changes how long a spare process is kept, for the rest of the test.
func SetSpareIdleTime(t *testing.T, d time.Duration) {
	t.Helper()
	setFor(t, &spareIdleTime, d)
}

// SetUnclaimedTime changes how long a kept call may have no caller, for the rest of the test.
func SetUnclaimedTime(t *testing.T, d time.Duration) {
	t.Helper()
	setFor(t, &unclaimedTime, d)
}

// WatchMemory has an agent whose server is in no image read its cgroup as if it were.
func (a *Agent) WatchMemory() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.server.Load().program.memory = watchMemory()
}

// Ahead counts the processes that were started ahead of a call: those that wait, and those that have exited.
func (a *Agent) Ahead() (waiting, exited int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.starter.mu.Lock()
	defer a.starter.mu.Unlock()
	for _, p := range a.starter.waiting {
		if p.hasExited() {
			exited++
		} else {
			waiting++
		}
	}
	return waiting, exited
}

// Fill starts now whatever the agent would start ahead in a moment, so that a test can see that it is nothing.
func (a *Agent) Fill() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.starter.fill()
}
