package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/fnfleet/fnfleet/internal/platform/membudget"
)

func TestMain(m *testing.M) {
	Serve(obey)
	goleak.VerifyTestMain(m)
}

var hoard [][]byte

func recurse(n int) int {
	if n < 0 {
		return 0
	}
	return recurse(n+1) + 1
}

// obey logs its process id, and then does what the input's first word says.
func obey(req Request, input []byte, log io.Writer) ([]byte, error) {
	_, _ = fmt.Fprint(log, os.Getpid())
	switch order, _, _ := strings.Cut(string(input), " "); order {
	case "fail":
		return []byte("report"), errors.New("refused")
	case "steps":
		return fmt.Append(nil, req.Steps), nil
	case "environment":
		return []byte(os.Getenv("SANDBOX_SECRET")), nil
	case "much":
		hoard = append(hoard, make([]byte, least/2))
	case "more":
		hoard = append(hoard, make([]byte, least*5/4))
		time.Sleep(20 * watchEvery)
	case "huge":
		hoard = append(hoard, make([]byte, 1<<30))
	case "grow":
		for {
			hoard = append(hoard, make([]byte, 1<<20))
		}
	case "recurse":
		return fmt.Append(nil, recurse(0)), nil
	case "spin":
		for {
			runtime.Gosched()
		}
	case "block":
		select {}
	case "panic":
		panic(strings.Repeat("long ", 100_000))
	}
	return input, nil
}

const least = 128 << 20

var usual = Request{Steps: 10, MaxOutput: 1000}

func newPool(t *testing.T, edits ...func(*Config)) *Pool {
	t.Helper()
	config := Config{Budget: membudget.NewBudget(2 * least), Memory: least, Idle: time.Hour}
	for _, edit := range edits {
		edit(&config)
	}
	p := NewPool(config)
	t.Cleanup(func() {
		for c := p.pop(); c != nil; c = p.pop() {
			c.stop()
		}
	})
	return p
}

func mustCall(t *testing.T, p *Pool, input string) (output string, pid int) {
	t.Helper()
	var log bytes.Buffer
	out, err := p.Call(t.Context(), usual, []byte(input), &log)
	if err != nil {
		t.Errorf("%s: %v", input, err)
	}
	pid, _ = strconv.Atoi(log.String())
	return string(out), pid
}

func alive(pid int) bool { return syscall.Kill(pid, 0) == nil }

// A pidLog passes on the process id that a call logs once it runs.
type pidLog chan int

func (l pidLog) Write(p []byte) (int, error) {
	pid, err := strconv.Atoi(string(p))
	l <- pid
	return len(p), err
}

// block returns once a call runs that ends only with ctx.
func block(ctx context.Context, p *Pool) (pid int, ended <-chan error) {
	log, errs := make(pidLog), make(chan error, 1)
	go func() {
		_, err := p.Call(ctx, usual, []byte("block"), log)
		errs <- err
	}()
	return <-log, errs
}

func TestAChildIsKept(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	output, first := mustCall(t, p, "hello")
	report, err := p.Call(t.Context(), usual, []byte("fail"), io.Discard)
	if output != "hello" || string(report) != "report" || err == nil || err.Error() != "refused" {
		t.Errorf("got %q, then %q with error %v", output, report, err)
	}
	if _, last := mustCall(t, p, ""); last != first {
		t.Errorf("process %d, then %d", first, last)
	}
	if mustCall(t, p, "much"); alive(first) {
		t.Error("a child that has used most of its memory is kept")
	}
}

func TestEnvironmentIsNotInherited(t *testing.T) {
	t.Setenv("SANDBOX_SECRET", "x")
	if output, _ := mustCall(t, newPool(t), "environment"); output != "" {
		t.Errorf("the child sees %q", output)
	}
}

func TestARunawayFailsAlone(t *testing.T) {
	t.Parallel()
	for order, want := range map[string]string{
		"huge":    "memory limit of 256 MiB",
		"grow":    "memory limit of 256 MiB",
		"recurse": "stack limit of 32 MiB",
		"spin":    "limit of 50ms of processor time",
		"panic":   `exit status 2 "panic: long`,
	} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithCancel(t.Context())
			_, neighbour := block(ctx, newPool(t))

			p, req := newPool(t), usual
			if order == "spin" {
				req.CPU = 50 * time.Millisecond
			}
			var log bytes.Buffer
			output, err := p.Call(ctx, req, []byte(order), &log)
			if output != nil || err == nil || !strings.Contains(err.Error(), want) || log.Len() == 0 {
				t.Errorf("got %q, log %q and error %v; want a log and %s", output, &log, err, want)
			}
			mustCall(t, p, "hello")
			cancel()
			if err := <-neighbour; !errors.Is(err, context.Canceled) {
				t.Errorf("the other call ended with %v", err)
			}
		})
	}
}

func TestCancelEndsRunningAndWaitingCalls(t *testing.T) {
	t.Parallel()
	p := newPool(t, func(c *Config) { c.Budget = membudget.NewBudget(least) })
	ctx, cancel := context.WithCancel(t.Context())
	pid, ended := block(ctx, p)

	brief, stop := context.WithTimeout(ctx, time.Millisecond)
	defer stop()
	if _, err := p.Call(brief, usual, nil, io.Discard); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a call with no room ended with %v", err)
	}
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) || alive(pid) {
		t.Errorf("error %v, child alive: %t", err, alive(pid))
	}
}

func TestChildrenAreBounded(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	var wg sync.WaitGroup
	for i := range 20 {
		wg.Go(func() {
			if output, _ := mustCall(t, p, strconv.Itoa(i)); output != strconv.Itoa(i) {
				t.Errorf("call %d got %q", i, output)
			}
		})
	}
	wg.Wait()
	if len(p.idle) > 2 {
		t.Errorf("%d children for the room of 2", len(p.idle))
	}
}

func TestALargeCallTakesTheRoomOfIdleChildren(t *testing.T) {
	t.Parallel()
	p, req := newPool(t), usual
	_, small := mustCall(t, p, "")
	req.Memory = 1 << 40
	if output, err := p.Call(t.Context(), req, []byte("steps"), io.Discard); string(output) != "10" || alive(small) || p.pop() != nil {
		t.Errorf("got %q and error %v, or a child is left", output, err)
	}
}

func TestACallThatOutgrowsItsChildIsRunInALargerOne(t *testing.T) {
	t.Parallel()
	if output, _ := mustCall(t, newPool(t), "more"); output != "more" {
		t.Errorf("got %q", output)
	}
}

func TestAnOutputOverTheLimitStaysInTheChild(t *testing.T) {
	t.Parallel()
	if output, err := newPool(t).Call(t.Context(), usual, make([]byte, usual.MaxOutput+1), io.Discard); output != nil || !errors.Is(err, ErrOutputTooLarge) {
		t.Errorf("got %d bytes and error %v", len(output), err)
	}
}

func TestAnIdleChildThatDiedIsReplaced(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	mustCall(t, p, "")
	p.idle[0].child.stop()
	mustCall(t, p, "")
}

func TestAnIdleChildEnds(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	_, pid := mustCall(t, p, "")
	idle := p.idle[0]
	idle.expiry.Reset(0)
	_, _ = idle.child.stderr.Read(make([]byte, 1)) // until it dies
	if p.pop() != nil || alive(pid) {
		t.Error("the child is still there")
	}
}

func TestABusyChildEndsWithItsParent(t *testing.T) {
	t.Parallel()
	// The end of its input is all that a child sees of the death.
	var sent bytes.Buffer
	parent := newPipe(nil, &sent)
	if err := errors.Join(parent.send(int64(least), nil), parent.send(callHeader{usual, len("spin")}, []byte("spin"))); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], childFlag)
	cmd.Stdin = &sent
	if output, _ := cmd.CombinedOutput(); !bytes.Contains(output, []byte("EOF")) {
		t.Errorf("the child ended with %q", output)
	}
}
