package sandbox

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"syscall"
)

const (
	// childFlag looks like a flag so that a test binary that lacks the call to
	// Serve refuses it, and does not run its tests again.
	childFlag = "--sandbox-child"
	// maxError bounds the error of a call, of which a script can make any length.
	maxError = 8 << 10
)

// A Handler does the work of a call, in a child. It must keep nothing for the next.
type Handler func(req Request, input []byte, log io.Writer) (output []byte, err error)

// An order begins a call. The input follows it.
type order struct {
	Request
	InputSize int
}

// A message is a part of the log, sent at once so that it outlasts a crash, or
// the end of a call. The output follows that.
type message struct {
	Log []byte

	Done       bool
	OutputSize int
	TooLarge   bool
	Error      string
	Spent      bool // the child holds too much memory to be kept
}

// A pipe is one end of the connection between parent and child. Inputs and outputs
// pass beside gob, which would copy them and keep a buffer of their size.
type pipe struct {
	in      *bufio.Reader
	out     *bufio.Writer
	decoder *gob.Decoder
	encoder *gob.Encoder
}

func newPipe(from io.Reader, to io.Writer) *pipe {
	in, out := bufio.NewReader(from), bufio.NewWriter(to)
	return &pipe{in, out, gob.NewDecoder(in), gob.NewEncoder(out)}
}

func (p *pipe) send(head any, body []byte) error {
	err := p.encoder.Encode(head)
	_, _ = p.out.Write(body) // Flush has its error
	return errors.Join(err, p.out.Flush())
}

func (p *pipe) readBody(size int) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	body := make([]byte, size)
	_, err := io.ReadFull(p.in, body)
	return body, err
}

// Serve returns at once, unless a Pool started this process. Then it answers
// calls for as long as the parent lives, and exits.
func Serve(handle Handler) {
	if len(os.Args) != 2 || os.Args[1] != childFlag {
		return
	}
	// The parent reads this pipe only after the end, so a long crash report must not wait for it.
	must(syscall.SetNonblock(syscall.Stderr, true))

	parent := newPipe(os.Stdin, os.Stdout)
	var memory int64
	must(parent.decoder.Decode(&memory))
	must(limitMemory(memory))

	// Reading goes on during a call: the end of the pipe is how a child learns
	// that its parent has died, in whatever way.
	type call struct {
		Request
		input []byte
	}
	calls := make(chan call)
	go func() {
		for {
			var o order
			must(parent.decoder.Decode(&o))
			input, err := parent.readBody(o.InputSize)
			must(err)
			calls <- call{o.Request, input}
		}
	}()
	for c := range calls {
		req := c.Request
		if req.LargeAllocations {
			debug.SetGCPercent(10)
		}
		stop := watch(memory, req.CPU)
		output, err := handle(req, c.input, logSender{parent})
		stop()
		last := message{Done: true, Spent: req.LargeAllocations || memoryInUse() > memory/2}
		if last.TooLarge = errors.Is(err, ErrOutputTooLarge) || int64(len(output)) > req.MaxOutput; last.TooLarge {
			output = nil
		}
		if last.OutputSize = len(output); err != nil {
			last.Error = fmt.Sprintf("%.*s", maxError, err)
		}
		must(parent.send(last, output))
	}
}

type logSender struct{ parent *pipe }

func (l logSender) Write(p []byte) (int, error) {
	return len(p), l.parent.send(message{Log: p}, nil)
}

func must(err error) {
	if err != nil {
		die(err.Error())
	}
}

func die(cause string) {
	fmt.Fprintln(os.Stderr, cause)
	os.Exit(1)
}
