package agent

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/protocol/joblog"
)

const (
	// childGrace is how long the children of a process that has exited may go on writing its output.
	childGrace = 100 * time.Millisecond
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
	// streamBroke says, after a run, that the process was killed or its output lost because a stream failed.
	streamBroke bool
}

func (p *program) start(env ...string) (*process, error) {
	if err := p.checkRoot(p.path); err != nil { // checked at each start, as a symbolic link can change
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
		ours[i], theirs[i] = r, w
		if i == 0 { // standard input goes the other way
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

func (p *process) hasExited() bool { return isClosed(p.exited) }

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
func (p *process) run(ctx context.Context, req *agentpb.CallRequest, log *joblog.Buffer) *agentpb.CallResponse {
	defer closeAll(p.stdin, p.stdout, p.stderr)
	var (
		output   bytes.Buffer
		wholeLog []byte
		reading  sync.WaitGroup
		tooLarge = make(chan struct{})
	)
	flow, held := newFlow(ctx, p), req.GetMaxOutput()
	streams := flow.streams != nil && req.GetStreamOver() > 0
	if streams {
		held = req.GetStreamOver()
	}
	budget, stderr, wholeLimit := newOutputBudget(ctx, held), io.Reader(p.stderr), int64(0)
	if req.GetWholeLog() {
		wholeLimit, stderr = req.GetMaxOutput(), budget.reader(stderr)
	}
	go func() {
		if req.GetStreamedInput() && !flow.feed() {
			return // the process must not take a cut input for a whole one
		}
		_, _ = p.stdin.Write(req.GetInput()) // a function need not read it all
		_ = p.stdin.Close()
	}()
	reading.Go(func() {
		if n, _ := output.ReadFrom(io.LimitReader(budget.reader(p.stdout), held+1)); n > held && (!streams || !flow.drain(&output, req.GetMaxStreamed())) {
			close(tooLarge)
		}
	})
	reading.Go(func() { wholeLog = drainLog(log, stderr, wholeLimit) })

	ending, grace := p.wait(ctx, req.GetTimeout().AsDuration(), budget, flow, tooLarge)
	inputBroke := isClosed(flow.inputBroke)
	close(budget.ended)
	kill := time.AfterFunc(grace, func() {
		p.killGroup()
		flow.extendDeadline(escapeGrace, true)
		_ = p.stderr.SetReadDeadline(time.Now().Add(escapeGrace))
	})
	reading.Wait()
	kill.Stop()
	p.killGroup()
	<-p.exited

	resp := &agentpb.CallResponse{Ending: ending, Output: output.Bytes(), Log: log.Bytes(), StreamedOutput: flow.sent}
	p.streamBroke = inputBroke || isClosed(flow.outputBroke)
	if len(wholeLog) > joblog.Max {
		resp.WholeLog = wholeLog
	}
	if isClosed(tooLarge) {
		resp.Ending, resp.Output = agentpb.Ending_ENDING_OUTPUT_TOO_LARGE, nil
	}
	resp.ExitCode, resp.Signal = exitOf(p.cmd)
	return resp
}

// wait returns when the call is over, with how long the process's children may go on writing. The time that the call
// waits for memory, or for its streams, does not count towards its timeout.
func (p *process) wait(
	ctx context.Context, timeout time.Duration, budget *outputBudget, flow *flow, tooLarge <-chan struct{},
) (agentpb.Ending, time.Duration) {
	for {
		began := time.Now()
		select {
		case request := <-budget.requests:
			timeout -= time.Since(began)
			budget.grant(request)
		case <-p.exited:
			return agentpb.Ending_ENDING_EXITED, childGrace
		case <-time.After(timeout):
			if timeout = flow.owed(); timeout == 0 {
				return agentpb.Ending_ENDING_TIMED_OUT, 0
			}
		case <-flow.inputBroke:
			return agentpb.Ending_ENDING_EXITED, 0
		case <-flow.outputBroke:
			return agentpb.Ending_ENDING_EXITED, 0
		case <-tooLarge:
			return agentpb.Ending_ENDING_EXITED, 0
		case <-ctx.Done():
			return agentpb.Ending_ENDING_EXITED, 0
		}
	}
}

// exitOf returns a process's exit code as a shell reports it, and the name of the signal that killed it, if one did.
func exitOf(cmd *exec.Cmd) (_ int32, signal string) {
	code := cmd.ProcessState.ExitCode()
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		code, signal = 128+int(status.Signal()), unix.SignalName(status.Signal())
	}
	return int32(code), signal //nolint:gosec // exit codes are below 256
}

const (
	// replenishDelay lets a call's answer reach its caller before the next process competes for a core.
	replenishDelay = 2 * time.Millisecond
	// longReplenishDelay applies while another process is ready for the next call, and leaves time for a slow answer too.
	longReplenishDelay = 10 * time.Millisecond
	// maxAhead bounds the memory that waiting processes hold in a pod with many slots.
	maxAhead = 8
)

// starter hands out processes. Where it may, it starts them ahead of their calls, which takes the
// program's start-up off the caller's path. Each still serves one call.
type starter struct {
	program *program

	mu       sync.Mutex
	ahead    bool
	slots    int
	waiting  []*process
	starting int
}

func newStarter(p *program, ahead bool, slots int) *starter {
	s := &starter{program: p, ahead: ahead, slots: slots}
	go s.fill()
	return s
}

// take returns a process that has had no input, and whether it was started ahead. Only one started now gets env.
func (s *starter) take(slots int, env []string) (_ *process, ahead bool, _ error) {
	for {
		p := s.oldest(slots)
		if p == nil {
			p, err := s.program.start(env...)
			return p, false, err
		}
		if !p.hasExited() && p.version.equal(s.program.version()) {
			return p, true, nil
		}
		if p.hasExited() {
			// The program does not wait for its input, so starting it ahead would run it with no call.
			s.close()
		}
		p.discard()
	}
}

func (s *starter) oldest(slots int) *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slots = slots
	if len(s.waiting) == 0 {
		return nil
	}
	p := s.waiting[0]
	s.waiting = s.waiting[1:]
	return p
}

// replenish replaces the process of a call that has ended.
func (s *starter) replenish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case len(s.waiting) > 0:
		time.AfterFunc(longReplenishDelay, s.fill)
	case s.ahead:
		time.AfterFunc(replenishDelay, s.fill)
	}
}

func (s *starter) fill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.ahead && len(s.waiting)+s.starting < min(s.slots, maxAhead) {
		s.starting++
		s.mu.Unlock()
		p, err := s.program.start()
		s.mu.Lock()
		s.starting--
		switch {
		case err != nil:
			return // the next call starts its own, and reports the cause
		case s.ahead:
			s.waiting = append(s.waiting, p)
		default:
			p.discard()
		}
	}
}

// close kills the waiting processes. From then on each is started on demand.
func (s *starter) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ahead = false
	for _, p := range s.waiting {
		p.discard()
	}
	s.waiting = nil
}

// reapEvery limits the scans of /proc, as every call ends a child and so sends SIGCHLD.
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
