//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/e2e/history"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// startPipelines runs a pipeline beside the chaos run's other jobs, again and again. The function that it returns ends
// that, and gives the faults: a parent that ends wrongly or not at all, or a step with two jobs.
func (x *chaos) startPipelines() (check func() (faults []string)) {
	const step = `in=$(cat); echo "$FNFLEET_JOB_ID %s $in" >>$DIR/steps; printf %%s "$in"`
	manifests := []string{
		x.manifest("outer-step", fmt.Sprintf(step, "outer")), x.manifest("inner-step", fmt.Sprintf(step, "inner")),
		pipelineManifest("piped", "outer-step inner-step* inner-step"),
	}
	for _, manifest := range manifests {
		testkit.Must(x.callers[0].ApplyFunction(x.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: manifest}))
	}

	var (
		calls   []*history.Call
		calling sync.WaitGroup
		stop    = make(chan struct{})
		// With no bound, a machine that falls behind would get ever more callers, and never catch up.
		slots = make(chan struct{}, 16)
	)
	calling.Go(func() {
		for ticks := time.Tick(250 * time.Millisecond); ; {
			slots <- struct{}{}
			call := &history.Call{Number: len(calls), Cancelled: len(calls)%10 == 9}
			calls = append(calls, call)
			calling.Go(func() {
				defer func() { <-slots }()
				x.runPipeline(call)
			})
			select {
			case <-ticks:
			case <-stop:
				return
			}
		}
	})
	return func() []string {
		close(stop)
		calling.Wait()
		for _, name := range []string{"piped", "outer-step", "inner-step"} {
			testkit.Must(x.callers[0].DeleteFunction(x.ctx, &fnfleetv1.DeleteFunctionRequest{Name: name}))
		}
		return x.checkPipelines(calls)
	}
}

func elementsOf(call *history.Call) string { return fmt.Sprintf("[%d.1,%[1]d.2,%[1]d.3]", call.Number) }

func (x *chaos) runPipeline(call *history.Call) {
	spec := client.Spec("piped", []byte(elementsOf(call)), client.WithIdempotencyKey(fmt.Sprint(call.Number)))
	x.submitCall(call, spec)
	if len(call.IDs) == 0 {
		return
	}
	if call.Cancelled {
		x.retryRequest(call, func(ctx context.Context, api fnfleetv1.JobsClient) error {
			_, err := api.Cancel(ctx, &fnfleetv1.CancelRequest{Id: call.IDs[0]})
			return err
		})
	}
	x.await(call)
}

func (x *chaos) checkPipelines(calls []*history.Call) (faults []string) {
	ended := map[string]int{}
	for _, call := range calls {
		if len(call.Outcomes) == 0 {
			faults = append(faults, fmt.Sprintf("never ended: pipeline %d, %v", call.Number, call.IDs))
			continue
		}
		o := call.Outcomes[0]
		ended[o.State.Word()]++
		switch {
		case o.State == succeeded && o.Output == elementsOf(call), o.State == cancelled && call.Cancelled:
		case o.Reason == fnfleetv1.ReasonStepFailed && strings.Contains(o.Message, fnfleetv1.ReasonPodLost): // a child lost every attempt
		default:
			faults = append(faults, fmt.Sprintf("wrong outcome: pipeline %d: %+v", call.Number, o))
		}
	}

	jobOf := map[string]string{} // by function and input, which no two steps share
	for line := range strings.Lines(string(testkit.Must(os.ReadFile(x.path("steps"))))) {
		id, step, _ := strings.Cut(line, " ")
		if other, ran := jobOf[step]; ran && other != id {
			faults = append(faults, fmt.Sprintf("two jobs for a step: %s and %s", other, line))
		}
		jobOf[step] = id
	}
	x.t.Logf("pipelines ended %v, with %d steps", ended, len(jobOf))
	return faults
}
