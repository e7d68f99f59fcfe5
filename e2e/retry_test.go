//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestRetry(t *testing.T) {
	c := newCluster(t).startSized(2, 1, 0)

	c.part("one job runs once more, as the function is now", func(c *cluster) {
		c.define("fixed", "exec sleep 600", "timeout: 50ms")
		id := c.submit("fixed", "hello")
		before := c.ends(id, failed, fnfleetv1.ReasonTimeout).Job
		c.define("fixed", "sleep 0.1; tr a-z A-Z")

		var (
			retries  [8]string
			retrying sync.WaitGroup
		)
		for i := range retries {
			retrying.Go(func() { retries[i] = testkit.Must([]*client.Client{c.fleet, c.other}[i%2].Retry(c.ctx, id)).GetId() })
		}
		retrying.Wait()
		again := strings.TrimSpace(c.succeeds("", "retry", id))
		if result := c.ends(again, succeeded, ""); string(result.Output) != "HELLO" || result.Job.GetRetryOf() != id {
			c.t.Errorf("the retry is %v", result)
		}
		if jobs := c.jobs(client.Filter{Function: "fixed"}); len(jobs) != 2 || strings.Count(fmt.Sprint(retries), again) != len(retries) {
			c.t.Errorf("the retries are %v, and the jobs %v; want one new job", retries, jobs)
		}
		if after := c.ends(id, failed, fnfleetv1.ReasonTimeout).Job; !before.GetRetryable() || after.GetRetryable() || after.GetRetriedAs() != again {
			c.t.Errorf("the failed job was %v, and is %v", before, after)
		}
		c.expect("POST /v1/jobs/"+id+"/retry", "", http.StatusAccepted, again)
		c.fails(2, "retry "+again, "succeeded", "only a failed one")
	})

	c.part("in bulk, by reason", func(c *cluster) {
		c.define("flaky", `in=$(cat); [ "$in" = slow ] && exec sleep 600; [ -e $DIR/fixed ] && echo "$in"`, "maxQueued: 120")
		slow := c.submit("flaky", "slow", client.WithTimeout(50*time.Millisecond))
		c.ends(slow, failed, fnfleetv1.ReasonTimeout)
		inputs := map[string]string{}
		for i := range 110 { // more than a page
			inputs[c.submit("flaky", fmt.Sprint(i))] = fmt.Sprintln(i)
		}
		for id := range inputs {
			c.ends(id, failed, fnfleetv1.ReasonFunctionFailed)
		}
		_, err := c.fleet.Run(c.ctx, "flaky", nil)
		synchronous, _ := errors.AsType[*client.JobError](err)
		c.fails(2, "retry "+synchronous.Job.GetId(), "not kept", "submit it again")

		if listed := c.succeeds("", "jobs", "--function", "flaky", "--reason", "Timeout"); strings.Count(listed, "\n") != 2 || !strings.Contains(listed, slow) {
			c.t.Errorf("the jobs that timed out are:\n%s", listed)
		}
		c.fails(2, "jobs --reason timeout", `"timeout"`, "Timeout")
		c.fails(2, "retry", "--all")
		c.fails(2, "retry --function flakey", `"flakey"`, "fnfleet functions")
		c.expect("POST /v1/retry", "function=other", http.StatusBadRequest, "query")
		c.fails(2, "retry "+slow+" --all", "either")

		c.write("fixed", "")
		got := c.cli("", "retry", "--function", "flaky", "--reason", "FunctionFailed")
		c.mentions(got.stderr, "Skipped 1")
		for id := range strings.FieldsSeq(got.stdout) {
			result := c.ends(id, succeeded, "")
			if want := inputs[result.Job.GetRetryOf()]; string(result.Output) != want {
				c.t.Errorf("job %s printed %q, want %q", id, result.Output, want)
			}
			delete(inputs, result.Job.GetRetryOf())
		}
		if len(inputs) > 0 || got.code != 0 {
			c.t.Errorf("exit code %d, and these were not retried: %v", got.code, inputs)
		}

		c.expect("POST /v1/retry?function=flaky&reason=FunctionFailed", "", http.StatusOK, `"jobs":[]`)
		c.expect("POST /v1/retry?function=flaky&reason=Timeout", "", http.StatusOK, `"retryOf":"`+slow)
		c.ends(c.job(slow).GetRetriedAs(), failed, fnfleetv1.ReasonTimeout) // its own timeout stays
	})

	c.part("a refusal loses nothing", func(c *cluster) {
		c.define("gone", "exit 1")
		id := c.submit("gone", "kept")
		c.ends(id, failed, fnfleetv1.ReasonFunctionFailed)
		c.succeeds("", "delete", "gone")
		c.fails(2, "retry --function gone", "1 refused", id, "unknown function")
		c.define("gone", "cat")
		if got := c.ends(testkit.Must(c.fleet.Retry(c.ctx, id)).GetId(), succeeded, "").Output; string(got) != "kept" {
			c.t.Errorf("the retry printed %q", got)
		}
	})
}
