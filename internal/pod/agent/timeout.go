package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// leastExtension ends the extending of a timeout, whose steps get ever smaller.
const leastExtension = 10 * time.Millisecond

// timeoutError is why a call to an HTTP server was given up.
type timeoutError struct {
	// busy means that the server used a processor, or waited for one, for most of the call.
	busy bool
}

func (*timeoutError) Error() string { return "the call timed out" }

// withTimeout returns a context that ends with a [*timeoutError] when a call has had its time.
//
// Calls that have a process each compete for the pod's processors, and sixteen that compute would otherwise all time out
// where each alone would not. So the time that such a process waits for a processor does not count, up to one
// timeout for each neighbour. A call with no neighbour gets its timeout exactly.
func (h *httpServer) withTimeout(ctx context.Context, c *call) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	began, timeout, pid := time.Now(), c.GetTimeout().AsDuration(), h.cmd.Process.Pid
	// Most calls end long before this, and so cost no look at their process.
	watch := time.AfterFunc(timeout/20, func() {
		before := threadTimesOf(pid)
		for end := began.Add(timeout); ; {
			select {
			case <-time.After(time.Until(end)):
			case <-ctx.Done():
				return
			}
			longestWait, total := threadTimesOf(pid).since(before)
			if !h.isShared() {
				end = began.Add(timeout + min(longestWait, timeout*time.Duration(c.neighbours.Load())))
			}
			if time.Until(end) < leastExtension {
				cancel(&timeoutError{busy: total >= timeout/2})
				return
			}
		}
	})
	return ctx, func() {
		watch.Stop()
		cancel(nil)
	}
}

// threadTimes has, for each thread of a process and of its descendants, how long it has run and how long it has waited for a processor.
// It is empty where the system does not tell, as on macOS.
type threadTimes map[string]struct{ ran, waited time.Duration }

func threadTimesOf(pid int) threadTimes {
	times := threadTimes{}
	read := func(thread, name string) string {
		content, _ := os.ReadFile(filepath.Join(thread, name)) //nolint:gosec // a file of /proc, which is gone if the thread is
		return string(content)
	}
	for pids := []string{strconv.Itoa(pid)}; len(pids) > 0; pids = pids[1:] {
		paths, _ := filepath.Glob("/proc/" + pids[0] + "/task/*") // the pattern is valid
		for _, path := range paths {
			thread := times[path]
			if _, err := fmt.Sscan(read(path, "schedstat"), &thread.ran, &thread.waited); err == nil {
				times[path] = thread
			}
			pids = append(pids, strings.Fields(read(path, "children"))...)
		}
	}
	return times
}

// since returns the longest that one thread has waited since before, and how long all have run or waited.
func (now threadTimes) since(before threadTimes) (longestWait, total time.Duration) {
	for path, thread := range now {
		waited := thread.waited - before[path].waited
		longestWait, total = max(longestWait, waited), total+waited+thread.ran-before[path].ran
	}
	return longestWait, total
}
