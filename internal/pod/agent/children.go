package agent

import (
	"context"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// reapEvery spaces the sweeps out, as every call ends a child.
const reapEvery = time.Second

// children tells the processes that the agent started, whose exit codes it needs, from those that it
// inherits: as a container's first process, it becomes the parent of whatever a function leaves behind.
var children struct {
	starting sync.RWMutex // held for reading from a child's start until it is in pids
	pids     sync.Map
}

// startChild starts cmd, and closes exited once cmd.ProcessState has its outcome.
func startChild(cmd *exec.Cmd, exited chan<- struct{}) error {
	children.starting.RLock()
	defer children.starting.RUnlock()
	if err := cmd.Start(); err != nil {
		return err
	}
	children.pids.Store(cmd.Process.Pid, nil)
	go func() {
		defer close(exited)
		_ = cmd.Wait()
		children.pids.Delete(cmd.Process.Pid)
	}()
	return nil
}

// reapOrphans keeps inherited processes from using up the container's process ids, until ctx ends.
func reapOrphans(ctx context.Context) {
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	defer signal.Stop(ended)
	for {
		select {
		case <-ended:
		case <-ctx.Done():
			return
		}
		time.Sleep(reapEvery)
		entries, _ := os.ReadDir("/proc")
		children.starting.Lock()
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if _, ours := children.pids.Load(pid); err == nil && !ours {
				_, _ = syscall.Wait4(pid, nil, syscall.WNOHANG, nil) // it fails for another's child
			}
		}
		children.starting.Unlock()
	}
}
