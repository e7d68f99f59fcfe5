package agent

import (
	"bytes"
	"crypto/rand"
	"errors"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fnfleet/fnfleet/internal/protocol/joblog"
)

const (
	// maxQuote is how much of its output is quoted for a server that never listened, or did not load its code.
	maxQuote = 600
	// maxTail is how much is kept to choose that from.
	maxTail = 8 << 10
	// maxLogFile is the size at which a server's log starts afresh, if it is a file.
	maxLogFile = 8 << 20
	// maxPipe is the most that a pipe can hold. It ends the reading of one that a server keeps filling.
	maxPipe = 1 << 20

	// A runtime that serves several calls prints in records: recordMark, the call's tag, a space, the length of the
	// text, a newline and the text. One record is at most maxRecord bytes, which a pipe takes in one piece.
	recordMark = "\x1e"
	maxRecord  = 4096

	// A runtime whose calls each have a process prints records only for the pod's log. Their tag is the bare prefix, or
	// has one of these suffixes if code that belongs to no call under way asks to exit.
	exitingSuffix = "-exiting" // the exit waits for the answer of the call under way
	exitedSuffix  = "-exited"  // the process has answered every call that it began, and begins no more
)

// podLog is where all the servers of a pod print.
type podLog struct {
	mu      sync.Mutex
	file    *os.File // may be nil
	written int
}

func (l *podLog) write(p []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.written += len(p); l.written > maxLogFile {
		l.written = 0
		_ = l.file.Truncate(0) // a container's log is a pipe, and its runtime bounds that
	}
	_, _ = l.file.Write(p) // a log that cannot be written is no reason to stop the server
}

// serverLog reads a server's output. It passes all of it on to the pod's log, keeps its end, and gives each call
// its part: the records that have its tag, and whatever else is printed while it is the only call.
type serverLog struct {
	pod  *podLog
	pipe syscall.RawConn
	done chan struct{}
	// tagPrefix is set if the server writes records. It is random, so that no output can pass for another call's.
	tagPrefix string
	// tagsCalls is set if each call gets a tag of its own.
	tagsCalls bool
	// exiting and exited say which of the two notices the server has sent.
	exiting, exited atomic.Bool

	mu       sync.Mutex // held from reading the pipe until what was read has been passed on
	buffer   []byte     // begins with the part of a record that has been read
	tail     []byte
	captures []*capture
	tags     int
	// ambiguousUntil is when the handler of an abandoned call stops printing. Until then, untagged output goes to no call.
	ambiguousUntil time.Time
}

// capture collects the log of one call.
type capture struct {
	tag string
	log *joblog.Buffer
}

// newServerLog reads pipe until it ends, and closes it.
func newServerLog(pipe *os.File, pod *podLog, hasRecords, shared bool) *serverLog {
	l := &serverLog{pod: pod, done: make(chan struct{}), buffer: make([]byte, 0, 2*maxRecord)}
	if hasRecords {
		l.tagPrefix, l.tagsCalls = rand.Text()[:10], shared
	}
	l.pipe, _ = pipe.SyscallConn() // it is open
	go func() {
		defer close(l.done)
		defer closeAll(pipe)
		for ended := false; !ended; {
			err := l.pipe.Read(func(fd uintptr) (progress bool) {
				l.mu.Lock()
				defer l.mu.Unlock()
				n, err := l.read(fd)
				ended = n <= 0 && !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR)
				return !errors.Is(err, syscall.EAGAIN)
			})
			ended = ended || err != nil
		}
	}()
	return l
}

// read passes on some of what the pipe has, and does not wait.
func (l *serverLog) read(fd uintptr) (int, error) {
	pending := len(l.buffer)
	n, err := syscall.Read(int(fd), l.buffer[pending:cap(l.buffer)])
	if n > 0 {
		l.buffer = append(l.buffer[:0], l.split(l.buffer[:pending+n])...)
	}
	return n, err
}

// catchUp passes on all that has been printed so far, so that none of it is taken for a later call's.
func (l *serverLog) catchUp() {
	_ = l.pipe.Control(func(fd uintptr) { // it fails once the pipe has been read to its end
		for total := 0; total < maxPipe; {
			n, _ := l.read(fd)
			if n <= 0 {
				return
			}
			total += n
		}
	})
}

// split passes on the records and the plain text in output, and returns the start of a record that is not whole yet.
func (l *serverLog) split(output []byte) (rest []byte) {
	if l.tagPrefix == "" {
		l.pass("", output)
		return nil
	}
	mark := []byte(recordMark + l.tagPrefix)
	for len(output) > 0 {
		plain := bytes.Index(output[1:], mark[:1]) + 1
		if plain == 0 {
			plain = len(output)
		}
		if bytes.HasPrefix(output, mark) || bytes.HasPrefix(mark, output) {
			head, body, hasHead := bytes.Cut(output, []byte("\n"))
			tag, digits, _ := bytes.Cut(head[1:], []byte(" "))
			size, err := strconv.Atoi(string(digits))
			switch valid := err == nil && size >= 0 && size < maxRecord-len(head); {
			case !hasHead && len(output) < maxRecord, hasHead && valid && len(body) < size:
				return output
			case hasHead && valid:
				l.pass(string(tag), body[:size])
				output = body[size:]
				continue
			}
		}
		l.pass("", output[:plain])
		output = output[plain:]
	}
	return nil
}

func (l *serverLog) pass(tag string, text []byte) {
	switch tag {
	case l.tagPrefix + exitingSuffix:
		l.exiting.Store(true)
	case l.tagPrefix + exitedSuffix:
		l.exited.Store(true)
	}
	l.pod.write(text)
	l.tail = append(l.tail, text...)
	l.tail = l.tail[max(0, len(l.tail)-maxTail):]
	alone := len(l.captures) == 1 && time.Now().After(l.ambiguousUntil)
	for _, c := range l.captures {
		if tag == "" && alone || tag != "" && tag == c.tag {
			_, _ = c.log.Write(text)
		}
	}
}

// beginCall starts to collect a call's log. If the capture has a tag, the server must be told it.
func (l *serverLog) beginCall(log *joblog.Buffer) *capture {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.catchUp()
	c := &capture{log: log}
	if l.tagsCalls {
		l.tags++
		c.tag = l.tagPrefix + strconv.Itoa(l.tags)
	}
	l.captures = append(l.captures, c)
	return c
}

// endCall returns a call's log. runsOn is how long its handler may still be at work.
func (l *serverLog) endCall(c *capture, runsOn time.Duration) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.catchUp()
	l.captures = without(l.captures, c)
	if until := time.Now().Add(runsOn); runsOn > 0 && until.After(l.ambiguousUntil) {
		l.ambiguousUntil = until
	}
	return c.log.Bytes()
}

func (l *serverLog) clearTail() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = nil
}

// quote returns the end of the output, on one line. In a long output the frames of a stack would push its cause out, so
// indented lines are dropped, unless they name a place in the function's code.
func (l *serverLog) quote() []byte {
	select {
	case <-l.done:
	case <-time.After(childGrace):
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var kept []byte
	for line := range bytes.Lines(l.tail) {
		indented := line[0] == ' ' || line[0] == '\t'
		if len(l.tail) <= maxQuote || !indented || bytes.Contains(line, []byte(ScratchDir+"/")) {
			kept = append(kept, line...)
		}
	}
	if len(bytes.TrimSpace(kept)) == 0 {
		kept = l.tail
	}
	return bytes.Join(bytes.Fields(kept[max(0, len(kept)-maxQuote):]), []byte(" "))
}
