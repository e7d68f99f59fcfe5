package agent

import (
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
