// Package joblog defines the log of a call: how it is bounded, how it is read while it grows, and the lines by which a
// function reports its progress. The agent uses it, so it imports only the standard library.
package joblog

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
)

// Max is the most bytes that a call's log keeps, besides the note of a cut.
const Max = 64 << 10

const (
	half    = Max / 2
	cutNote = "\n[%d bytes cut]\n"
)

// CutNote returns what stands in a log for n bytes that were not kept.
func CutNote(n int64) []byte { return fmt.Appendf(nil, cutNote, n) }

// Part is a stretch of a log with nothing missing.
type Part struct {
	// Offset counts the bytes that were printed before it.
	Offset int64
	Data   []byte
}

// End returns the offset of the byte after the part.
func (p Part) End() int64 { return p.Offset + int64(len(p.Data)) }

// Buffer keeps the start and the end of what is written to it: a cause is usually in one or the other. It is safe for
// concurrent use, and its zero value is empty.
type Buffer struct {
	mu         sync.Mutex
	head, tail []byte
	total      int64
	progress   progressScanner
	// changed is set while a reader waits, and is closed to wake it.
	changed         chan struct{}
	wasRead, closed bool
}

// Write never fails.
func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total += int64(len(p))
	n := min(len(p), half-len(b.head))
	b.head = append(b.head, p[:n]...)
	b.tail = append(b.tail, p[n:]...)
	if len(b.tail) > 2*half {
		b.tail = append(b.tail[:0], b.tail[len(b.tail)-half:]...)
	}
	b.progress.scan(p)
	b.wake()
	return len(p), nil
}

func (b *Buffer) wake() {
	if b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

// Close ends the log, and with it the waits of [Buffer.Next]. It returns the last progress, which needs no line end.
func (b *Buffer) Close() (progress string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.progress.endLine()
	b.wake()
	return b.progress.last
}

// Discard empties the log, unless a reader has some of it and so depends on its offsets.
func (b *Buffer) Discard() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.wasRead {
		b.head, b.tail, b.total, b.progress = nil, nil, 0, progressScanner{}
	}
}

// Bytes returns the log, with a note in place of its middle if it is over [Max].
func (b *Buffer) Bytes() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.total == 0:
		return nil
	case b.total <= Max:
		return bytes.Join([][]byte{b.head, b.tail}, nil)
	}
	return bytes.Join([][]byte{b.head, b.tail[len(b.tail)-half:]}, CutNote(b.total-Max))
}

// Next waits until the log is longer than offset. It returns up to [Max] bytes from there, or from the next that is still
// kept, and the last line that reported progress. It gives [io.EOF] at the end of a closed log.
func (b *Buffer) Next(ctx context.Context, offset int64) (_ Part, progress string, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for offset = max(offset, 0); b.total <= offset; {
		if b.closed {
			return Part{}, "", io.EOF
		}
		if b.changed == nil {
			b.changed = make(chan struct{})
		}
		changed := b.changed
		b.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		b.mu.Lock()
		if err := ctx.Err(); err != nil {
			return Part{}, "", err
		}
	}
	b.wasRead = true
	if offset < int64(len(b.head)) {
		return Part{offset, bytes.Clone(b.head[offset:])}, b.progress.last, nil
	}
	size := min(b.total-offset, int64(len(b.tail)))
	return Part{b.total - size, bytes.Clone(b.tail[int64(len(b.tail))-size:])}, b.progress.last, nil
}

// Cut returns what a job keeps of a log.
func Cut(log []byte) []byte {
	var b Buffer
	_, _ = b.Write(log)
	return b.Bytes()
}

// Parts undoes [Cut] as far as that can be done: it returns a log's start and its end, or all of it as one part.
func Parts(log []byte) []Part {
	if len(log) > Max {
		note := log[half : len(log)-half]
		var cut int64
		if _, err := fmt.Sscanf(string(note[1:]), "[%d", &cut); err == nil && cut > 0 && bytes.Equal(note, CutNote(cut)) {
			return []Part{{0, log[:half]}, {half + cut, log[len(log)-half:]}}
		}
	}
	return []Part{{0, log}}
}

// Size returns how many bytes were printed to a log that may be cut.
func Size(log []byte) int64 {
	parts := Parts(log)
	return parts[len(parts)-1].End()
}
