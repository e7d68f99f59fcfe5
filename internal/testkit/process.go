package testkit

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// Process is a program that a test started.
type Process struct {
	*exec.Cmd
	done chan struct{}
}

// Start starts cmd, and kills it when the test ends.
func Start(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	if err := cmd.Start(); err != nil {
		tb.Fatalf("this test needs %s: %v", cmd.Args[0], err)
	}
	p := &Process{Cmd: cmd, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait()
	}()
	tb.Cleanup(func() { p.Stop(syscall.SIGKILL) })
	return p
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Stop sends a signal, and returns the exit code once the process has ended.
func (p *Process) Stop(signal syscall.Signal) int {
	_ = p.Process.Signal(signal)
	<-p.done
	return p.ProcessState.ExitCode()
}

// Alive reports whether a process runs. One that has exited and awaits its parent does not.
func Alive(pid string) bool {
	id := Must(strconv.Atoi(strings.TrimSpace(pid)))
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", id)) // only Linux tells a zombie
	return syscall.Kill(id, 0) == nil && !bytes.Contains(stat, []byte(") Z "))
}
