package agent

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

const (
	// strayGrace is how long the children of a process that has exited may go on writing its output.
	strayGrace = 100 * time.Millisecond
	// escapeGrace bounds the wait for a child that left the process group with a pipe still open.
	escapeGrace = 2 * time.Second
)

// process is one run of a program, in a process group of its own. It blocks on its standard input
// until it is given a call.
type process struct {
	cmd                   *exec.Cmd
	version               version
	stdin, stdout, stderr *os.File
	exited                chan struct{}
}

func (p *program) start(env ...string) (*process, error) {
	if err := p.checkRoot(p.path); err != nil { // a link can change at any time
		return nil, err
	}
	var ours, theirs [3]*os.File
	defer closeAll(theirs[:]...)
	for i := range 3 {
		r, w, err := os.Pipe()
		if err != nil {
			closeAll(ours[:]...)
			return nil, fmt.Errorf("cannot start command %q: %w", p.path, err)
		}
		if ours[i], theirs[i] = r, w; i == 0 {
			ours[i], theirs[i] = w, r
		}
	}

	proc := &process{
		cmd: &exec.Cmd{
			Path: p.path, Args: p.args, Env: append(slices.Clip(p.env), env...), Dir: p.dir, SysProcAttr: ownGroup(),
			Stdin: theirs[0], Stdout: theirs[1], Stderr: theirs[2],
		},
		version: p.version(),
		stdin:   ours[0], stdout: ours[1], stderr: ours[2],
		exited: make(chan struct{}),
	}
	if p.logsAll {
		proc.cmd.Stdout = theirs[2]
	}
	if err := startChild(proc.cmd, proc.exited); err != nil {
		closeAll(ours[:]...)
		return nil, p.explainStart(err)
	}
	return proc, nil
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // Close accepts nil, and a file that is closed already
	}
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) killGroup() { _ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) }

// discard ends a process that will get no call.
func (p *process) discard() {
	// The id of a process that exited a while ago may belong to another by now.
	if !p.hasExited() {
		p.killGroup()
	}
	<-p.exited
	closeAll(p.stdin, p.stdout, p.stderr)
}

// run gives the process its input and waits for it. Nothing of its group is alive afterwards.
func (p *process) run(ctx context.Context, req *agentpb.CallRequest) *agentpb.CallResponse {
	defer closeAll(p.stdin, p.stdout, p.stderr)
	var (
		output  bytes.Buffer
		log     boundedLog
		reading sync.WaitGroup
		flooded = make(chan struct{})
	)
	room, stderr := roomOf(ctx, req.GetMaxOutput()), io.Reader(p.stderr)
	if req.GetWholeLog() {
		log.wholeLimit, stderr = req.GetMaxOutput(), room.reader(stderr)
	}
	go func() {
		_, _ = p.stdin.Write(req.GetInput()) // a function need not read it all
		_ = p.stdin.Close()
	}()
	reading.Go(func() {
		if n, _ := output.ReadFrom(io.LimitReader(room.reader(p.stdout), req.GetMaxOutput()+1)); n > req.GetMaxOutput() {
			close(flooded)
		}
	})
	reading.Go(func() { log.drain(stderr) })

	ending := agentpb.Ending_ENDING_EXITED
	deadline := time.Now().Add(req.GetTimeout().AsDuration())
	timeout := time.NewTimer(time.Until(deadline))
	defer timeout.Stop()
	grace := time.Duration(0)
	for {
		select {
		case need := <-room.needs:
			left := time.Until(deadline)
			room.meet(need)
			deadline = time.Now().Add(left)
			timeout.Reset(left)
			continue
		case <-p.exited:
			grace = strayGrace
		case <-timeout.C:
			ending = agentpb.Ending_ENDING_TIMED_OUT
		case <-flooded:
		case <-ctx.Done():
		}
		break
	}
	close(room.ended)

	kill := time.AfterFunc(grace, func() {
		p.killGroup()
		_ = p.stdout.SetReadDeadline(time.Now().Add(escapeGrace))
		_ = p.stderr.SetReadDeadline(time.Now().Add(escapeGrace))
	})
	reading.Wait()
	kill.Stop()
	p.killGroup()
	<-p.exited

	resp := &agentpb.CallResponse{Ending: ending, Output: output.Bytes(), Log: log.bytes()}
	if len(log.whole) > MaxLog {
		resp.WholeLog = log.whole
	}
	if int64(output.Len()) > req.GetMaxOutput() {
		resp.Ending, resp.Output = agentpb.Ending_ENDING_OUTPUT_TOO_LARGE, nil
	}
	resp.ExitCode, resp.Signal = exitOf(p.cmd)
	return resp
}

// exitOf returns a process's exit code as a shell reports it, and the name of the signal that killed it, if one did.
func exitOf(cmd *exec.Cmd) (_ int32, signal string) {
	code := cmd.ProcessState.ExitCode()
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		code, signal = 128+int(status.Signal()), unix.SignalName(status.Signal())
	}
	return int32(code), signal //nolint:gosec // exit codes are below 256
}
