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

// The sizes of output past which a call asks for more room: first for mediumOutput, and then for the most it may have.
const smallOutput, mediumOutput = 64 << 10, 1 << 20

type roomKey struct{}

// WithOutputReserver has a call wait for await before it reads a large output, with its timeout stopped. It is for an agent inside
// a worker, whose memory all calls share. await is given the size that the output may now reach.
func WithOutputReserver(ctx context.Context, await func(size int64)) context.Context {
	return context.WithValue(ctx, roomKey{}, await)
}

// room passes the needs of a call's readers to the goroutine that watches its process, which has the timeout.
type room struct {
	await     func(size int64)
	maxOutput int64
	needs     chan need
	ended     chan struct{} // closed with the process. What that leaves in its pipes is little, and does not wait.
	held      int64
}

type need struct {
	size int64
	met  chan struct{}
}

// roomOf returns a room that no reader asks, if ctx has none.
func roomOf(ctx context.Context, maxOutput int64) *room {
	await, _ := ctx.Value(roomKey{}).(func(int64))
	return &room{await: await, maxOutput: maxOutput, needs: make(chan need), ended: make(chan struct{})}
}

func (r *room) meet(n need) {
	if n.size > r.held {
		r.held = n.size
		r.await(n.size)
	}
	close(n.met)
}

// reader returns one that asks for room as it goes.
func (r *room) reader(from io.Reader) io.Reader {
	if r.await == nil {
		return from
	}
	return io.MultiReader(io.LimitReader(from, smallOutput), &asking{r, from, mediumOutput}, io.LimitReader(from, mediumOutput-smallOutput-1),
		&asking{r, from, r.maxOutput}, from)
}

// asking reads one byte, and if there is one, waits for room.
type asking struct {
	*room
	from io.Reader
	size int64
}

func (a *asking) Read(p []byte) (int, error) {
	n, err := io.ReadFull(a.from, p[:1])
	if err != nil {
		return n, err
	}
	met := make(chan struct{})
	select {
	case a.needs <- need{a.size, met}:
		<-met
	case <-a.ended:
	}
	return n, io.EOF
}
