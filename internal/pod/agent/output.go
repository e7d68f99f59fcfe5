package agent

import (
	"context"
	"fmt"
	"io"
)

// MaxLog is the most bytes that a call's log keeps, besides the note of a cut.
const MaxLog = 64 << 10

// boundedLog keeps the start and the end of what is written to it: a cause is usually in one or the other.
type boundedLog struct {
	head, tail []byte
	total      int64
	// whole gets everything, up to wholeLimit bytes.
	whole      []byte
	wholeLimit int64
}

const half = MaxLog / 2

func (l *boundedLog) Write(p []byte) (int, error) {
	l.total += int64(len(p))
	l.whole = append(l.whole, p[:min(int64(len(p)), l.wholeLimit-int64(len(l.whole)))]...)
	n := min(len(p), half-len(l.head))
	l.head = append(l.head, p[:n]...)
	l.tail = append(l.tail, p[n:]...)
	if len(l.tail) > 2*half {
		l.tail = append(l.tail[:0], l.tail[len(l.tail)-half:]...)
	}
	return len(p), nil
}

// drain writes all of r to the log. Most functions log nothing, so its buffer is small.
func (l *boundedLog) drain(r io.Reader) {
	_, _ = io.CopyBuffer(l, struct{ io.Reader }{r}, make([]byte, 4096)) // an error ends the log
}

func (l *boundedLog) bytes() []byte {
	if l.total <= MaxLog {
		return append(l.head, l.tail...)
	}
	return append(fmt.Appendf(l.head, "\n[%d bytes cut]\n", l.total-MaxLog), l.tail[len(l.tail)-half:]...)
}

// CutLog returns what a job keeps of a log.
func CutLog(log []byte) []byte {
	var l boundedLog
	_, _ = l.Write(log)
	return l.bytes()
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
