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
	l.tail = l.tail[max(0, len(l.tail)-lastWords):]
	return len(p), nil
}

func (l *serverLog) forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = nil
}

func (l *serverLog) end() []byte {
	select {
	case <-l.done:
	case <-time.After(strayGrace):
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return bytes.Join(bytes.Fields(l.tail), []byte(" "))
}
