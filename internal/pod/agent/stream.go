package agent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

// A large input or output passes through the agent in parts, beside its call. The agent stores none of it, so a call whose
// stream breaks cannot go on: its process is killed, and the call has no outcome.

const (
	// OutputStreams is the header by which Call and Attach ask their caller for ReadOutput.
	OutputStreams = "fnfleet-output-streams"
	// partSize is what a pipe holds.
	partSize = 64 << 10
	// arrivalPoll is how often an input looks for its call, which was sent at the same time.
	arrivalPoll = 2 * time.Millisecond
	// leastOwed is the least by which a timeout is extended for the time spent on streams.
	leastOwed = 50 * time.Millisecond
)

var errStreamBroke = errors.New("the stream of the call's input or output broke")

type streamsKey struct{}

// WithStreams has a call read a streamed input from streams, and write a streamed output to it. Neither may block once ctx has ended.
func WithStreams(ctx context.Context, streams io.ReadWriter) context.Context {
	return context.WithValue(ctx, streamsKey{}, streams)
}

// flow copies between a process and its call's streams.
type flow struct {
	streams io.ReadWriter // nil if the call has none
	process *process
	// These are closed when a stream has failed.
	inputBroke, outputBroke chan struct{}
	// sent counts the bytes of a streamed output.
	sent int64
	// waiting counts the reads and writes of streams that are under way, and waited sums the time of those that have ended.
	waiting, waited atomic.Int64

	mu sync.Mutex
	// deadline is when the reading of standard output is given up. It is zero until the process has ended.
	deadline time.Time
}

func newFlow(ctx context.Context, p *process) *flow {
	f := &flow{process: p, inputBroke: make(chan struct{}), outputBroke: make(chan struct{})}
	f.streams, _ = ctx.Value(streamsKey{}).(io.ReadWriter)
	return f
}

// timed is a read or a write of a stream. The time that it takes is the blob store's or the worker's, not the function's.
func (f *flow) timed(move func([]byte) (int, error), p []byte) (n int, took time.Duration, err error) {
	f.waiting.Add(1)
	defer f.waiting.Add(-1)
	began := time.Now()
	n, err = move(p)
	took = time.Since(began)
	f.waited.Add(int64(took))
	return n, took, err
}

// owed returns the time that a call has spent on its streams since it was last asked, or 0.
func (f *flow) owed() time.Duration {
	isWaiting, waited := f.waiting.Load() > 0, time.Duration(f.waited.Swap(0))
	if !isWaiting && waited < leastOwed {
		return 0
	}
	return max(waited, leastOwed)
}

// feed copies the input to the process, as far as that reads it. It reports false if the stream has failed.
func (f *flow) feed() bool {
	for part := make([]byte, partSize); f.streams != nil; {
		n, _, err := f.timed(f.streams.Read, part)
		if _, unread := f.process.stdin.Write(part[:n]); unread != nil || errors.Is(err, io.EOF) {
			return true
		} else if err != nil {
			break
		}
	}
	close(f.inputBroke)
	return false
}

// drain streams head, which it empties, and the rest of the process's output. It reports false if that is over limit.
func (f *flow) drain(head *bytes.Buffer, limit int64) bool {
	from := io.MultiReader(bytes.NewReader(head.Bytes()), f.process.stdout)
	*head = bytes.Buffer{}
	for part := make([]byte, partSize); ; {
		n, end := from.Read(part)
		if f.sent += int64(n); f.sent > limit {
			return false
		}
		if n > 0 {
			_, took, err := f.timed(f.streams.Write, part[:n])
			if err != nil {
				close(f.outputBroke)
				return true
			}
			f.extendDeadline(took, false) // or a slow store would cost the end of the output, which is still in the pipe
		}
		if end != nil {
			return true
		}
	}
}

// extendDeadline moves the deadline of standard output, if it has one. With begin, it first gives it one of now.
func (f *flow) extendDeadline(by time.Duration, begin bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if begin {
		f.deadline = time.Now()
	}
	if !f.deadline.IsZero() {
		f.deadline = f.deadline.Add(by)
		_ = f.process.stdout.SetReadDeadline(f.deadline)
	}
}

// pipes are the streams of a kept call, whose other ends are WriteInput and ReadOutput.
type pipes struct {
	inputReader, outputReader *io.PipeReader
	inputWriter, outputWriter *io.PipeWriter
	// outputBegun is closed at the first write.
	outputBegun chan struct{}
	beginOutput func()
	// outputTaken is set by the one ReadOutput that a call can have, and outputLost if that has not had all.
	outputTaken, outputLost atomic.Bool
	stopCall                func()
}

// newPipes returns those of the call whose request has ctx.
func newPipes(ctx context.Context, stopCall func()) *pipes {
	p := &pipes{outputBegun: make(chan struct{}), stopCall: stopCall}
	p.inputReader, p.inputWriter = io.Pipe()
	p.outputReader, p.outputWriter = io.Pipe()
	p.beginOutput = sync.OnceFunc(func() {
		close(p.outputBegun)
		announceOutput(ctx)
	})
	return p
}

func announceOutput(ctx context.Context) {
	_ = grpc.SendHeader(ctx, metadata.Pairs(OutputStreams, "1")) // if the caller has gone, the next to attach is told
}

func (p *pipes) Read(part []byte) (int, error) { return p.inputReader.Read(part) }

func (p *pipes) Write(part []byte) (int, error) {
	p.beginOutput()
	return p.outputWriter.Write(part)
}

// close ends both streams, once the call has ended or been stopped. Only its response says that an output was whole.
func (p *pipes) close() {
	_ = p.inputReader.Close()
	_ = p.outputWriter.Close()
}

func (k *keeper) pipesOf(id string) *pipes {
	k.mu.Lock()
	defer k.mu.Unlock()
	if c := k.calls[id]; c != nil {
		return c.pipes
	}
	return nil
}

// WriteInput feeds a call's input, until that or the call ends.
func (k *keeper) WriteInput(stream agentpb.Agent_WriteInputServer) error {
	part, err := stream.Recv()
	if err != nil {
		return err
	}
	p := k.pipesOf(part.GetId())
	for ; p == nil; p = k.pipesOf(part.GetId()) {
		select {
		case <-time.After(arrivalPoll):
		case <-stream.Context().Done():
			return errNeverArrived
		}
	}
	// A write waits for as long as the process does not read, and must not keep a stream that has broken.
	defer context.AfterFunc(stream.Context(), func() { _ = p.inputWriter.CloseWithError(errStreamBroke) })()
	for ; err == nil; part, err = stream.Recv() {
		if _, err := p.inputWriter.Write(part.GetData()); err != nil {
			return stream.SendAndClose(&agentpb.WriteInputResponse{})
		}
	}
	if !errors.Is(err, io.EOF) {
		_ = p.inputWriter.CloseWithError(errStreamBroke)
		return err
	}
	_ = p.inputWriter.Close()
	return stream.SendAndClose(&agentpb.WriteInputResponse{})
}

// ReadOutput sends a call's output, until the call ends.
func (k *keeper) ReadOutput(req *agentpb.ReadOutputRequest, stream agentpb.Agent_ReadOutputServer) (err error) {
	p := k.pipesOf(req.GetId())
	if p == nil {
		return errNoSuchCall
	}
	// The call is stopped at once, as its function may not print again for a long time.
	broke := func() {
		p.outputLost.Store(true)
		p.stopCall()
	}
	defer context.AfterFunc(stream.Context(), broke)()
	defer func() {
		if err != nil {
			broke()
		}
	}()
	if p.outputTaken.Swap(true) {
		return status.Error(codes.DataLoss, "another worker has had the start of the output")
	}
	for part := make([]byte, partSize); ; {
		n, err := p.outputReader.Read(part)
		if err != nil {
			return nil // the pipe is closed only by the call's end
		}
		if err := stream.Send(&agentpb.ReadOutputResponse{Data: part[:n]}); err != nil {
			return err
		}
	}
}
