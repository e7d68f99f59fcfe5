package sandbox

import (
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"syscall"
)

// childFlag looks like a flag so that a test binary that lacks the call to
// Serve refuses it, and does not run its tests again.
const childFlag = "--sandbox-child"

// A Handler does the work of a call, in a child. It must keep nothing for the next.
type Handler func(input []byte, log io.Writer, limits Limits) (output []byte, err error)

// Serve returns at once, unless a Pool started this process. Then it answers
// calls for as long as the parent lives, and exits.
func Serve(handle Handler) {
	if len(os.Args) != 2 || os.Args[1] != childFlag {
		return
	}
	// The parent reads this pipe only after the end, so a long crash report must not wait for it.
	must(syscall.SetNonblock(syscall.Stderr, true))

	recv, send := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	var limits Limits
	must(recv.Decode(&limits))
	must(limitMemory(limits.Memory))

	// Reading goes on during a call: the end of the pipe is how a child learns
	// that its parent has died, in whatever way.
	inputs := make(chan []byte)
	go func() {
		for {
			var input []byte
			must(recv.Decode(&input))
			inputs <- input
		}
	}()
	for input := range inputs {
		stop := watch(limits)
		output, err := handle(input, logSender{send}, limits)
		stop()
		last := message{Done: true, Output: output, Spent: memoryMapped() > limits.Memory/2}
		if err != nil {
			last.Error = err.Error()
		}
		must(send.Encode(last))
	}
}

type logSender struct{ send *gob.Encoder }

func (l logSender) Write(p []byte) (int, error) {
	return len(p), l.send.Encode(message{Log: p})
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
