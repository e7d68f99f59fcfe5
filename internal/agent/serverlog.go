package agent

import (
	"bytes"
	"io"
	"os"
	"sync"
	"time"
)

const (
	// lastWords is how much of its output is quoted for a server that never listened, or did not load its code.
	lastWords = 600
	// maxTail is how much is kept to choose that from.
	maxTail = 8 << 10
	// maxLogFile is the size at which a server's log starts afresh, if it is a file.
	maxLogFile = 8 << 20
)

// serverLog passes a server's output on, and keeps its end.
type serverLog struct {
	to      *os.File
	written int
	done    chan struct{}

	mu   sync.Mutex
	tail []byte
}

func (l *serverLog) copy(from *os.File) {
	defer close(l.done)
	defer closeAll(from)
	_, _ = io.CopyBuffer(l, struct{ io.Reader }{from}, make([]byte, 4096)) // an error ends the log
}

func (l *serverLog) Write(p []byte) (int, error) {
	if l.written += len(p); l.written > maxLogFile {
		l.written = 0
		_ = l.to.Truncate(0) // a container's log is a pipe, and its runtime bounds that
	}
	_, _ = l.to.Write(p) // the server must not block or die for its log
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = append(l.tail, p...)
	l.tail = l.tail[max(0, len(l.tail)-maxTail):]
	return len(p), nil
}

func (l *serverLog) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = nil
}

// end returns the last words, on one line. Where they are too many, the frames of a stack would push its cause out,
// so indented lines go first, unless they name a place in the function's code.
func (l *serverLog) end() []byte {
	select {
	case <-l.done:
	case <-time.After(strayGrace):
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var kept []byte
	for line := range bytes.Lines(l.tail) {
		if len(l.tail) <= lastWords || line[0] != ' ' && line[0] != '\t' || bytes.Contains(line, []byte(ScratchDir+"/")) {
			kept = append(kept, line...)
		}
	}
	if len(bytes.TrimSpace(kept)) == 0 {
		kept = l.tail
	}
	return bytes.Join(bytes.Fields(kept[max(0, len(kept)-lastWords):]), []byte(" "))
}
