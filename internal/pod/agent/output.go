package agent

import (
	"context"
	"io"

	"github.com/fnfleet/fnfleet/internal/protocol/joblog"
)

// drainLog writes all of r to log, and returns its first wholeLimit bytes. Most functions log nothing, so its buffer is small.
func drainLog(log *joblog.Buffer, r io.Reader, wholeLimit int64) (whole []byte) {
	for buffer := make([]byte, 4096); ; {
		n, err := r.Read(buffer)
		_, _ = log.Write(buffer[:n])
		whole = append(whole, buffer[:min(int64(n), wholeLimit-int64(len(whole)))]...)
		if err != nil {
			return whole
		}
	}
}

// A call reserves memory in two steps. Output past smallOutput reserves mediumOutput, and output past that the call's limit.
const smallOutput, mediumOutput = 64 << 10, 1 << 20

type reserverKey struct{}

// WithOutputReserver has a call wait for reserve, with its timeout stopped, before it reads a large output. It is for an
// agent inside a worker, whose memory all calls share. reserve is given the size that the output may now reach.
func WithOutputReserver(ctx context.Context, reserve func(size int64)) context.Context {
	return context.WithValue(ctx, reserverKey{}, reserve)
}

// outputBudget passes requests for memory from the readers of a call's pipes to [process.wait], which owns the timeout.
type outputBudget struct {
	reserve   func(size int64) // nil if the call has no reserver
	maxOutput int64
	reserved  int64
	requests  chan memoryRequest
	// ended is closed when the process has ended. What is left in its pipes is small, and is read without a reservation.
	ended chan struct{}
}

type memoryRequest struct {
	size    int64
	granted chan struct{}
}

func newOutputBudget(ctx context.Context, maxOutput int64) *outputBudget {
	reserve, _ := ctx.Value(reserverKey{}).(func(int64))
	return &outputBudget{reserve: reserve, maxOutput: maxOutput, requests: make(chan memoryRequest), ended: make(chan struct{})}
}

func (b *outputBudget) grant(request memoryRequest) {
	if request.size > b.reserved {
		b.reserved = request.size
		b.reserve(request.size)
	}
	close(request.granted)
}

// reader returns a reader of from that waits for memory at each step.
func (b *outputBudget) reader(from io.Reader) io.Reader {
	if b.reserve == nil {
		return from
	}
	return io.MultiReader(
		io.LimitReader(from, smallOutput), &budgetStep{b, from, mediumOutput},
		io.LimitReader(from, mediumOutput-smallOutput-1), &budgetStep{b, from, b.maxOutput},
		from,
	)
}

// budgetStep reads one byte, which proves that there is more output, and then waits until size is reserved.
type budgetStep struct {
	*outputBudget
	from io.Reader
	size int64
}

func (s *budgetStep) Read(p []byte) (int, error) {
	n, err := io.ReadFull(s.from, p[:1])
	if err != nil {
		return n, err
	}
	granted := make(chan struct{})
	select {
	case s.requests <- memoryRequest{s.size, granted}:
		<-granted
	case <-s.ended:
	}
	return n, io.EOF
}
