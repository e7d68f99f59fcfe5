//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// large is more than --max-inflight-bytes in TestLimits, so only one such body is admitted at a time.
var large = strings.Repeat("x", 1100<<10)

func TestLimits(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, "FNFLEET_MAX_PAYLOAD=1200KiB", "FNFLEET_MAX_INFLIGHT_BYTES=1MiB",
		"FNFLEET_MAX_CALLS=16", "FNFLEET_MAX_WATCHES=1", "FNFLEET_STALL_TIMEOUT=1h")
	c.define("echo", "cat")
	c.part("a full dispatcher refuses large bodies on every protocol, and serves the rest", refusesLargeBodies)
	c.part("a call that waits holds no input", dropsInputs)
	c.part("calls and watches", refusesCalls)
	c.part("requests that are too large", refusesLargeRequests)
	c.part("callers that stall are cut off, and do not hold up a shutdown", cutsOffCallers)
}

func refusesLargeBodies(c *cluster) {
	stored := c.submit("echo", large)
	c.equal("the size of the output", fmt.Sprint(len(c.ends(stored, succeeded, "").Output)), fmt.Sprint(len(large)))
	c.awaitLoad(c.dispatchers[0], 0, false)
	stalled := c.sendPart(c.dispatchers[0], len(large))
	c.awaitLoad(c.dispatchers[0], 1, true)

	// These two have an output to give, so they wait for longer than the others.
	c.define("inflate", fmt.Sprintf("head -c %d /dev/zero", len(large)), "cache: {}")
	outputs := make(chan int, 2)
	go func() { result, _ := c.fleet.Run(c.ctx, "inflate", nil); outputs <- sizeOf(result) }()
	go func() { result, _ := c.fleet.Wait(c.ctx, stored); outputs <- sizeOf(result) }()

	const flag = "--max-inflight-bytes"
	var callers sync.WaitGroup
	for _, call := range []func() error{
		func() error { _, err := c.fleet.Run(c.ctx, "echo", []byte(large)); return err },
		func() error { _, err := testkit.Evaluate(c.ctx, c.connect(), large, "echo"); return err },
		func() error { return c.callerOf("echo").fail(input{"x": large}) },
		func() error {
			_, err := c.fleet.API().Get(c.ctx, &fnfleetv1.GetRequest{Id: stored, IncludeOutput: true})
			return err
		},
	} {
		callers.Go(func() { c.refused(call(), codes.ResourceExhausted, flag) })
	}
	for route, body := range map[string]string{"POST /v1/run?function=echo": large, "POST /fn/echo": large, "GET /v1/jobs/" + stored + "/output": ""} {
		callers.Go(func() {
			c.equal("Retry-After", c.expect(route, body, http.StatusTooManyRequests, flag).header.Get("Retry-After"), "1")
		})
	}
	for _, input := range []string{"small", large[:200<<10]} {
		c.equal("the output", string(c.call("echo", input).Output), input)
	}
	callers.Wait()
	c.awaitLoad(c.dispatchers[0], 3, true)

	_ = stalled.Close()
	for range 2 {
		c.equal("the size of the output", fmt.Sprint(testkit.Receive(c.t, "an output", outputs)), fmt.Sprint(len(large)))
	}
	if cached := c.call("inflate", ""); !cached.Job.GetCached() || len(cached.Output) != len(large) {
		c.t.Errorf("got %d bytes with %v", len(cached.Output), cached.Job)
	}
	c.awaitLoad(c.dispatchers[0], 0, false)
}

func sizeOf(result *client.Result) int {
	if result == nil {
		return -1
	}
	return len(result.Output)
}

func dropsInputs(c *cluster) {
	c.define("sleeper", "exec sleep 1000", "pods: {max: 1, concurrency: 1}")
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	for n, call := range []callFunc{
		c.grpcCall(1, fnfleetv1.Jobs_Run_FullMethodName, &fnfleetv1.RunRequest{Spec: client.Spec("sleeper", []byte(large))}),
		c.httpCall(http.MethodPost, "/v1/run?function=sleeper", []byte(large)),
	} {
		go func() { _ = call(ctx, 0) }()
		testkit.Eventually(c.t, "the job is accepted", func() bool { return len(c.jobs(client.Filter{Function: "sleeper"})) == n+1 })
		c.awaitLoad(c.dispatchers[0], n+1, false)
	}
	cancel()
	c.awaitLoad(c.dispatchers[0], 0, false)
}

func refusesCalls(c *cluster) {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	testkit.Must(testkit.Must(c.fleet.API().Watch(ctx, &fnfleetv1.WatchRequest{})).Header())
	_, err := testkit.Must(c.fleet.API().Watch(ctx, &fnfleetv1.WatchRequest{})).Recv()
	c.refused(err, codes.ResourceExhausted, "--max-watches")

	for range 15 {
		defer c.sendPart(c.dispatchers[0], 10).Close() //nolint:errcheck // nothing is lost
	}
	c.awaitLoad(c.dispatchers[0], 16, false)
	_, err = c.fleet.Run(c.ctx, "echo", nil)
	c.refused(err, codes.ResourceExhausted, "--max-calls")
	c.expect("GET /v1/jobs", "", http.StatusTooManyRequests, "--max-calls")
	c.expect("GET /fn/echo", "", http.StatusTooManyRequests, "--max-calls")

	c.expect("GET /readyz", "", http.StatusOK)
	_, err = healthpb.NewHealthClient(c.connect()).Check(c.ctx, &healthpb.HealthCheckRequest{})
	testkit.Check(c.t, err)
	c.mentions(c.metrics(c.dispatchers[0]), `fnfleet_dispatcher_limited_total{limit="max-calls"} 3`)
}

func refusesLargeRequests(c *cluster) {
	c.awaitLoad(c.dispatchers[0], 0, false)
	_, err := c.fleet.Run(c.ctx, "echo", make([]byte, 4<<20))
	c.refused(err, codes.ResourceExhausted, "--max-payload")
	c.equal("the reason", fnfleetv1.RefusalOf(err), fnfleetv1.ReasonInputTooLarge)
	c.equal("Retry-After", c.expect("POST /v1/run?function=echo", large+large, http.StatusRequestEntityTooLarge, "--max-payload").header.Get("Retry-After"), "")
}

func cutsOffCallers(c *cluster) {
	stored := c.ends(c.submit("echo", large), succeeded, "").Job.GetId()
	// The drain would outlast the test.
	strict := c.add("dispatcher", "FNFLEET_STALL_TIMEOUT=1s", "FNFLEET_DRAIN_TIMEOUT=1h")
	conn := testkit.Must(grpc.NewClient(strict.grpc, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10)))
	defer func() { _ = conn.Close() }()
	unread := testkit.Must(conn.NewStream(c.ctx, &grpc.StreamDesc{}, fnfleetv1.Jobs_Get_FullMethodName))
	testkit.Check(c.t, unread.SendMsg(&fnfleetv1.GetRequest{Id: stored, IncludeOutput: true}))
	testkit.Must(unread.Header())
	c.dialRaw(strict.grpc)
	sender := c.sendPart(strict, 10)
	testkit.Eventually(c.t, "both calls are in progress, or over", func() bool {
		metrics := c.metrics(strict)
		return metricOf(metrics, "fnfleet_dispatcher_calls") == 2 || strings.Contains(metrics, `limit="stall-timeout"`)
	})

	testkit.Check(c.t, strict.Process.Process.Signal(syscall.SIGTERM))
	resp, err := http.ReadResponse(bufio.NewReader(sender), nil)
	testkit.Check(c.t, err)
	defer func() { _ = resp.Body.Close() }()
	c.mentions(resp.Status+string(testkit.Must(io.ReadAll(resp.Body))), "408", "--stall-timeout")
	testkit.Eventually(c.t, "the dispatcher has exited", strict.Exited)
	c.mentions(strict.log(), "the caller read less than")
}

func (c *cluster) dialRaw(address string) net.Conn {
	conn := testkit.Must(net.Dial("tcp", address))
	c.t.Cleanup(func() { _ = conn.Close() })
	testkit.Check(c.t, conn.SetDeadline(time.Now().Add(testkit.WaitTimeout)))
	return conn
}

// sendPart sends the first byte of an input over HTTP.
func (c *cluster) sendPart(to *node, size int) net.Conn {
	address := strings.TrimPrefix(to.http, "http://")
	conn := c.dialRaw(address)
	testkit.Must(fmt.Fprintf(conn, "POST /v1/run?function=echo HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\nx", address, size))
	return conn
}

// awaitLoad waits until a dispatcher has so many calls, and has bytes reserved for a body or has not.
func (c *cluster) awaitLoad(n *node, calls int, holds bool) {
	c.t.Helper()
	testkit.Eventually(c.t, fmt.Sprintf("the dispatcher has %d calls, and has bytes reserved: %t", calls, holds), func() bool {
		metrics := c.metrics(n)
		return metricOf(metrics, "fnfleet_dispatcher_calls") == float64(calls) && (metricOf(metrics, "fnfleet_dispatcher_inflight_bytes") > 0) == holds
	})
}

func metricOf(metrics, name string) float64 {
	_, rest, _ := strings.Cut(metrics, "\n"+name+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return testkit.Must(strconv.ParseFloat(value, 64))
}

func TestLargeJobsLeaveAWorkerSmall(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)

	c.part("a long flat list passes through a function, and a built-in refuses it", func(c *cluster) {
		c.apply(header("lists") + "  command: [cat]\n")
		list := flatLists(1, 2_500_000) // parsed, it would take 500 MiB
		if output := c.call("lists", list).Output; string(output) != list {
			c.t.Errorf("%d of %d bytes came back", len(output), len(list))
		}
		refused := c.ends(c.submit("set-namespace", list), failed, fnfleetv1.ReasonFunctionFailed)
		c.mentions(fmt.Sprint(refused.Job.GetResults()), "has more than 250000 keys and values; split it")
	})

	// Together these inputs and outputs are more than the worker's memory budget.
	c.part("large jobs that run long hold up no others", func(c *cluster) {
		const jobs = 4
		c.define("held", `cat >$DIR/in-$$; echo a b c >>$DIR/runs; until [ -e $DIR/release-all ]; do sleep 0.02; done; cat $DIR/in-$$`, "pods: {max: 1, concurrency: 4}")
		input, ids := strings.Repeat("x", 13<<20), []string{}
		for range jobs {
			ids = append(ids, c.submit("held", input))
		}
		c.runs(jobs)
		c.release("all")
		for _, id := range ids {
			if result := c.ends(id, succeeded, ""); string(result.Output) != input || result.Job.GetAttempts() != 1 {
				c.t.Errorf("%d bytes came back from %v", len(result.Output), result.Job)
			}
		}
	})

	// This is the most that the heap has been. Unlike the RSS, it does not grow with the race detector.
	heap := regexp.MustCompile(`(?m)^go_memstats_heap_sys_bytes (\S+)$`).FindStringSubmatch(c.metrics(c.workers[0]))[1]
	if peak := number(heap); peak > 300<<20 {
		t.Errorf("the worker's heap reached %.0f MiB", peak/(1<<20))
	}
}
