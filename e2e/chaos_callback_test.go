//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/e2e/history"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// hasCallback leaves most jobs without one, as those take a shorter path.
func hasCallback(number int) bool { return number%3 == 2 }

// newChaosReceiver returns one that refuses the first delivery of every tenth callback.
func (x *chaos) newChaosReceiver() *receiver {
	secret := testkit.Must(x.callers[0].GetCallbackSecret(x.ctx, &fnfleetv1.GetCallbackSecretRequest{})).GetSecret()
	return newReceiver(x.t, secret, func(w http.ResponseWriter, r *http.Request, try int) {
		if try == 1 && r.URL.Path[len(r.URL.Path)-1] == '0' {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
}

// checkCallbacks waits for the queue of callbacks to empty. Each job that has ended must then have had its callback, with its
// outcome and under its id.
func (x *chaos) checkCallbacks() (faults []string) {
	var awaited []history.Call
	for _, call := range x.calls {
		if hasCallback(call.Number) && len(call.Outcomes) > 0 && !call.Lost {
			awaited = append(awaited, call)
		}
	}
	giveUpAt, arrived := time.Now().Add(4*testkit.WaitTimeout), 0
	testkit.Within(x.t, time.Hour, 100*time.Millisecond, "the callbacks have arrived", func() bool {
		for arrived < len(awaited) && len(x.receiver.of(awaited[arrived].IDs[0])) > 0 {
			arrived++
		}
		return arrived == len(awaited) && len(testkit.Keys(x.redis.Admin, "*{default.callbacks}:usage")) == 0 || time.Now().After(giveUpAt)
	})

	deliveries := 0
	for _, call := range awaited {
		got, outcome := x.receiver.of(call.IDs[0]), call.Outcomes[0]
		deliveries += len(got)
		if want := 1 + map[int]int{0: 1}[call.Number%10]; len(got) < want {
			faults = append(faults, fmt.Sprintf("no callback: job %d had %d deliveries, and needed %d", call.Number, len(got), want))
		}
		for _, d := range got {
			if d.path != fmt.Sprint("/", call.Number) || d.Data.State != outcome.State.Word() || d.Data.FinishedAt.UnixMicro() != outcome.Finished {
				faults = append(faults, fmt.Sprintf("wrong callback: job %d ended as %+v, and %s got %+v", call.Number, outcome, d.path, d.Data.Job))
			}
		}
	}
	x.t.Logf("%d callbacks took %d deliveries", len(awaited), deliveries)
	return faults
}
