package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

const (
	// startDelay is how long a call waits for a busy process before another is started, so that calls which
	// are quicker than a start share a few processes.
	startDelay = 20 * time.Millisecond
	// startBackoff is how long after a process failed to load no other is started.
	startBackoff = 10 * time.Second
	// maxUnread is how many processes in a row may turn out to have died before they read a call's request.
	maxUnread = 3
)

// spareIdleTime is how long a process may go unused, unless it is the pod's last. Tests change it.
var spareIdleTime = 30 * time.Second

// processPool runs one of the fleet's own runtimes so that each call has a process to itself. A process that has answered
// is kept for the next call. One that has not is killed, so whatever goes wrong in a call ends with that call.
//
// A call's timeout starts when it has its process. A call for which there is no memory is refused, so that another pod takes it.
type processPool struct {
	first *httpServer
	// code says what to load. It is unpacked already.
	code *agentpb.SpecializeRequest

	ctx        context.Context // ends when the pool is closed
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	mu sync.Mutex
	// live are the processes that have loaded the handler. The idle ones among them are in the order of their last use.
	live, idle []*pooledProcess
	// waiting are the calls that have no process yet, oldest first. Each is sent one.
	waiting           []chan *pooledProcess
	starting, started int
	failedAt          time.Time
}

type pooledProcess struct {
	*httpServer
	// kills is the pod's count of kills for want of memory, as of the process's start.
	kills int64
	// idleTimer ends the process. It is set while the process is idle and not the only one.
	idleTimer *time.Timer
}

func newProcessPool(first *httpServer, req *agentpb.SpecializeRequest) *processPool {
	p := &processPool{first: first, code: proto.CloneOf(req)}
	p.code.Bundle = nil
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.add(first)
	return p
}

// call makes a call on a process of its own. It fails only if it got none, or ctx has ended.
func (p *processPool) call(ctx context.Context, c *call) (*agentpb.CallResponse, error) {
	for try := 1; ; try++ {
		process, err := p.acquire(ctx)
		if err != nil {
			return nil, err
		}
		if c.GetAlone() {
			p.killIdle()
		}
		resp, err := process.request(ctx, c)
		if err == nil {
			p.afterAnswer(process)
			return resp, nil
		}

		exit := process.Err()
		others := p.replace(process)
		unread := errors.Is(err, errUnread) || errors.Is(err, errSilent) && process.output.exited.Load()
		switch {
		case ctx.Err() != nil:
			return nil, failure(status.FromContextError(ctx.Err()), &agentpb.CallResponse{Log: resp.GetLog(), OwnProcess: true})
		case unread && try < maxUnread:
			c.log.Discard() // the process printed that for an earlier call
			continue
		case resp.GetEnding() == agentpb.Ending_ENDING_BROKEN:
			process.explainBreak(resp, exit)
			resp.Crowded = resp.GetEnding() == agentpb.Ending_ENDING_OUT_OF_MEMORY && (others > 0 || c.neighbours.Load() > 0)
		}
		resp.OwnProcess = true
		return resp, nil
	}
}

// afterAnswer keeps a process for the next call, unless it has announced that it will exit.
func (p *processPool) afterAnswer(process *pooledProcess) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !process.output.exiting.Load() {
		p.release(process)
		return
	}
	p.dismiss(process)
	time.AfterFunc(process.spec.GetGrace().AsDuration(), process.kill)
}

// explainBreak says in resp how a process ended that broke off its answer. exit is nil if the agent had to kill it.
func (p *pooledProcess) explainBreak(resp *agentpb.CallResponse, exit error) {
	switch code, signal := exitOf(p.cmd); {
	case signal == "SIGKILL" && p.program.memory.kills() > p.kills:
		resp.Ending, resp.ExitCode, resp.Signal = agentpb.Ending_ENDING_OUT_OF_MEMORY, code, signal
	case signal != "SIGKILL" || exit != nil:
		resp.Crashed, resp.ExitCode, resp.Signal, resp.StartError = true, code, signal, p.Err().Error()
	}
}

// acquire returns the idle process that was used last, so that the others stay idle and are stopped. If there is none, it waits for the
// first that becomes free or has started. An error is the status for Call to return.
func (p *processPool) acquire(ctx context.Context) (*pooledProcess, error) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		defer p.mu.Unlock()
		process := p.idle[last]
		p.removeIdle(process)
		return process, nil
	}
	waiter := make(chan *pooledProcess, 1)
	p.waiting = append(p.waiting, waiter)
	p.mu.Unlock()

	var err error
	for ticks := time.Tick(startDelay); err == nil; {
		select {
		case process := <-waiter:
			return process, nil
		case <-ticks:
			err = p.startFor(waiter)
		case <-ctx.Done():
			err = failure(status.FromContextError(ctx.Err()), &agentpb.CallResponse{OwnProcess: true})
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = without(p.waiting, waiter)
	if len(waiter) > 0 {
		p.release(<-waiter)
	}
	return nil, err
}

// startFor starts a process for a waiting call, unless one is on its way or too many are starting. It fails if none can be.
func (p *processPool) startFor(waiter chan *pooledProcess) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A start is mostly work for a processor, so more at once would only delay the first.
	if slices.Index(p.waiting, waiter) < p.starting || p.starting >= 2*runtime.GOMAXPROCS(0) {
		return nil
	}
	switch {
	case p.mayStart():
		p.start()
	case p.starting > 0: // the free memory is known only once those have started
	case len(p.live) > 0:
		return failure(status.New(codes.Aborted, "the pod has no room for another process"), &agentpb.CallResponse{PodFull: true})
	default:
		// The worker replaces the pod, and the start of the next reports the cause.
		return status.Error(codes.FailedPrecondition, "the handler no longer loads")
	}
	return nil
}

// mayStart reports whether another process may be started. There must be memory for it and all the others to grow as
// large as the largest has been.
func (p *processPool) mayStart() bool {
	switch {
	case p.ctx.Err() != nil || time.Since(p.failedAt) < startBackoff:
		return false
	case len(p.live) == 0:
		return p.starting == 0
	}
	var used, largest int64
	for _, process := range p.live {
		now, peak := memoryOf(process.cmd.Process.Pid)
		used, largest = used+now, max(largest, peak)
	}
	return int64(len(p.live)+p.starting+1)*largest-used <= p.first.program.memory.available()
}

// start adds a process in the background.
func (p *processPool) start() {
	p.starting++
	p.started++
	n := p.started
	p.goroutines.Go(func() {
		server, err := p.load(n)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.starting--
		if err == nil {
			p.add(server)
		} else if p.ctx.Err() == nil {
			p.failedAt = time.Now()
			fmt.Fprintln(os.Stderr, "fnfleet-agent: a further process of the function did not start; see the pod's log for what it printed")
		}
	})
}

func (p *processPool) load(n int) (*httpServer, error) {
	ctx, cancel := context.WithTimeout(p.ctx, startBackoff+p.code.GetTimeout().AsDuration())
	defer cancel()
	server, err := p.first.startSibling(ctx, n)
	if err != nil {
		return nil, err
	}
	if err = server.load(ctx, p.code); err != nil {
		server.kill()
	}
	return server, err
}

// add puts a process to work, and removes it again when it exits or the pool is closed.
func (p *processPool) add(server *httpServer) {
	process := &pooledProcess{httpServer: server, kills: server.program.memory.kills()}
	p.live = append(p.live, process)
	p.release(process)
	p.goroutines.Go(func() {
		select {
		case <-process.exited:
		case <-p.ctx.Done():
		}
		p.mu.Lock()
		p.remove(process)
		p.mu.Unlock()
		process.kill()
	})
}

// release gives a free process to the call that has waited longest, or keeps it for the next.
func (p *processPool) release(process *pooledProcess) {
	switch {
	case !slices.Contains(p.live, process): // it has exited since its answer
	case len(p.waiting) > 0:
		p.waiting[0] <- process
		p.waiting = p.waiting[1:]
	default:
		p.idle = append(p.idle, process)
		if len(p.live) > 1 {
			process.idleTimer = time.AfterFunc(spareIdleTime, func() { p.stopIdle(process) })
		}
	}
}

// stopIdle ends an idle process, unless it is the last.
func (p *processPool) stopIdle(process *pooledProcess) {
	p.mu.Lock()
	spare := len(p.live) > 1 && slices.Contains(p.idle, process)
	if spare {
		p.remove(process)
	}
	p.mu.Unlock()
	if spare {
		grace, cancel := context.WithTimeout(p.ctx, process.spec.GetGrace().AsDuration())
		defer cancel()
		process.terminate(grace)
		process.kill()
	}
}

// replace kills the process of a call that failed, and returns how many other processes there were.
func (p *processPool) replace(process *pooledProcess) (others int) {
	process.kill()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dismiss(process)
}

// dismiss gives a process no more calls, and starts another if that leaves the pod with none. It returns how many other
// processes there were.
func (p *processPool) dismiss(process *pooledProcess) (others int) {
	p.remove(process)
	others = len(p.live) + p.starting
	if others == 0 && p.mayStart() {
		p.start()
	}
	return others
}

// killIdle leaves all of the pod's memory to the calls in progress.
func (p *processPool) killIdle() {
	p.mu.Lock()
	idle := slices.Clone(p.idle)
	for _, process := range idle {
		p.remove(process)
	}
	p.mu.Unlock()
	for _, process := range idle {
		process.kill()
	}
}

func (p *processPool) remove(process *pooledProcess) {
	p.live = without(p.live, process)
	p.removeIdle(process)
}

func (p *processPool) removeIdle(process *pooledProcess) {
	p.idle = without(p.idle, process)
	if process.idleTimer != nil {
		process.idleTimer.Stop()
		process.idleTimer = nil
	}
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

// all returns the processes that have loaded the handler.
func (p *processPool) all() (servers []*httpServer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, process := range p.live {
		servers = append(servers, process.httpServer)
	}
	return servers
}

// close kills all processes.
func (p *processPool) close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.goroutines.Wait()
}
