//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/e2e/history"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const (
	chaosCallers = 128
	// tryTimeout is how long a caller waits for one dispatcher, before it asks the other.
	tryTimeout = 2 * time.Second
)

func dialPatiently(tb testing.TB, address string) fnfleetv1.JobsClient {
	tb.Helper()
	fleet := testkit.Must(client.New(address, grpc.WithConnectParams(grpc.ConnectParams{
		Backoff: backoff.Config{BaseDelay: 100 * time.Millisecond, MaxDelay: 100 * time.Millisecond}, MinConnectTimeout: tryTimeout,
	})))
	tb.Cleanup(func() { _ = fleet.Close() })
	return fleet.API()
}

// chaosLoad hands the numbers of jobs to callers.
type chaosLoad struct {
	*chaos
	numbers  chan int
	admitted int
	calling  sync.WaitGroup
}

func (x *chaos) startLoad(seed uint64, jobs int) *chaosLoad {
	x.calls = make([]history.Call, jobs)
	l := &chaosLoad{chaos: x, numbers: make(chan int, jobs)}
	for range chaosCallers {
		l.calling.Go(func() {
			for number := range l.numbers {
				x.runJob(&x.calls[number], number, rand.New(rand.NewPCG(seed, uint64(number)+1)))
			}
		})
	}
	return l
}

// admit lets the jobs up to a number begin, and returns when half of the new ones have. It reports whether there is time left.
func (l *chaosLoad) admit(upTo int) bool {
	half := (upTo - l.admitted) / 2
	for ; l.admitted < upTo; l.admitted++ {
		l.numbers <- l.admitted
	}
	testkit.Within(l.t, time.Hour, time.Millisecond, "the callers have caught up", func() bool { return len(l.numbers) <= half || l.ctx.Err() != nil })
	return l.ctx.Err() == nil
}

func (l *chaosLoad) finish() {
	l.admit(len(l.calls))
	close(l.numbers)
	l.calling.Wait()
}

// runJob submits a job and follows it to its end, in one of the ways that callers do.
func (x *chaos) runJob(call *history.Call, number int, random *rand.Rand) {
	*call = history.Call{Number: number, Function: "quick", Fails: random.IntN(50) == 0, Cancelled: random.IntN(25) == 0}
	milliseconds := random.IntN(10)
	switch roll := random.IntN(100); {
	case roll < 4:
		call.Function, milliseconds = "slow", random.IntN(600)
	case roll < 14:
		call.Function = "recycled"
	}
	spec := client.Spec(call.Function, fmt.Appendln(nil, number, milliseconds, map[bool]int{true: 1}[call.Fails]), client.WithIdempotencyKey(fmt.Sprint(number)))
	if random.IntN(20) == 0 {
		client.WithDelay(time.Duration(1+random.IntN(300)) * time.Millisecond)(spec)
	}

	if hasCallback(number) {
		client.WithCallback(fmt.Sprint(x.receiver.URL, "/", number))(spec)
	}

	if !call.Cancelled && random.IntN(4) == 0 {
		x.retryRequest(call, func(ctx context.Context, api fnfleetv1.JobsClient) error {
			resp, err := api.Run(ctx, &fnfleetv1.RunRequest{Spec: spec})
			return note(call, resp.GetJob(), resp.GetOutput(), err)
		})
		return
	}
	for range 1 + random.IntN(20)/19 { // some submit twice, as if the first answer had been lost
		x.submitCall(call, spec)
	}
	if len(call.IDs) == 0 {
		return
	}
	if call.Cancelled {
		x.retryRequest(call, func(ctx context.Context, api fnfleetv1.JobsClient) error {
			resp, err := api.Cancel(ctx, &fnfleetv1.CancelRequest{Id: call.IDs[0]})
			if resp.GetJob().GetState() != cancelled {
				return err // it had ended, and this answer has no output
			}
			return note(call, resp.GetJob(), nil, err)
		})
	}
	x.await(call)
}

func (x *chaos) submitCall(call *history.Call, spec *fnfleetv1.JobSpec) {
	x.retryRequest(call, func(ctx context.Context, api fnfleetv1.JobsClient) error {
		resp, err := api.Submit(ctx, &fnfleetv1.SubmitRequest{Spec: spec})
		if err == nil {
			call.IDs = append(call.IDs, resp.GetJob().GetId())
		}
		return err
	})
}

func (x *chaos) await(call *history.Call) {
	x.retryRequest(call, func(ctx context.Context, api fnfleetv1.JobsClient) error {
		resp, err := api.Wait(ctx, &fnfleetv1.WaitRequest{Id: call.IDs[0], IncludeOutput: true})
		return note(call, resp.GetJob(), resp.GetOutput(), err)
	})
}

// readAllJobs asks for every job again.
func (x *chaos) readAllJobs() {
	var (
		next    atomic.Int64
		reading sync.WaitGroup
	)
	for range chaosCallers {
		reading.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(x.calls); i = int(next.Add(1)) - 1 {
				if call := &x.calls[i]; len(call.IDs) > 0 {
					x.await(call)
				}
			}
		})
	}
	reading.Wait()
}

func note(call *history.Call, job *fnfleetv1.Job, output []byte, err error) error {
	if err != nil {
		return err
	}
	if !job.GetState().Ended() {
		return status.Error(codes.Unavailable, "the dispatcher drains")
	}
	call.IDs = append(call.IDs, job.GetId())
	call.Spent = nil
	for _, a := range job.GetHistory() {
		if reason := a.GetError().GetReason(); reason == fnfleetv1.ReasonPodLost || reason == fnfleetv1.ReasonWorkerLost {
			call.Spent = append(call.Spent, history.Attempt{
				Pod: a.GetPod(), Start: a.GetStartedAt().AsTime().UnixMicro(), End: a.GetFinishedAt().AsTime().UnixMicro(),
			})
		}
	}
	call.Outcomes = append(call.Outcomes, history.Outcome{
		State: job.GetState(), Reason: job.GetError().GetReason(), Message: job.GetError().GetMessage(),
		Output: string(output), Finished: job.GetFinishedAt().AsTime().UnixMicro(),
	})
	return nil
}

// retryRequest repeats a request, on one dispatcher after the other, until it is answered or the run's time is up.
func (x *chaos) retryRequest(call *history.Call, request func(context.Context, fnfleetv1.JobsClient) error) {
	for try := call.Number; x.ctx.Err() == nil; try++ {
		ctx, cancel := context.WithTimeout(x.ctx, tryTimeout)
		err := request(ctx, x.callers[try%len(x.callers)])
		cancel()
		switch code := status.Code(err); {
		case code == codes.OK:
			return
		case code == codes.NotFound && len(call.IDs) > 0:
			call.Lost = true
			return
		case code != codes.Unavailable && code != codes.DeadlineExceeded && code != codes.Canceled:
			x.t.Errorf("job %d: %v", call.Number, err)
			return
		case (try-call.Number)%len(x.callers) == len(x.callers)-1:
			time.Sleep(100 * time.Millisecond) // none has answered
		}
	}
}
