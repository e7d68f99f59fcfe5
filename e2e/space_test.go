//go:build e2e

package e2e

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func (c *cluster) scrape() string { return c.expect("GET /metrics", "", http.StatusOK).body }

// At default settings, a function may take a quarter of this Redis: 16 MiB.
func TestAFunctionThatFillsItsSpaceIsReportedFirst(t *testing.T) {
	c := newCluster(t, "--maxmemory", "64mb").startSized(1, 1, 1)
	const script = "head -c 2000000 /dev/zero"
	var ids []string
	fill := func(n int) {
		for range n {
			ids = append(ids, c.ends(c.submit("big", "a"), succeeded, "").Job.GetId())
		}
	}
	c.define("big", script)
	fill(6)
	if status := c.succeeds("", "status"); strings.Contains(status, "Problem") {
		t.Errorf("at 72%%, the status is:\n%s", status)
	}
	c.define("big", script+" # a second pool", "pods: {idleTimeout: 0s}")
	fill(1)
	c.mentions(c.succeeds("", "status"), "Problem:", "big: its inputs and results take 83% of its 16 MiB", "spec.keep")
	c.mentions(c.succeeds("", "functions"), "SpaceLow")

	testkit.Eventually(t, "the pools are inactive", func() bool { return !strings.Contains(c.scrape(), `fnfleet_backlog_jobs{function="big"}`) })
	if used := metricOf(c.scrape(), `fnfleet_space_used_ratio{function="big"}`); used < 0.83 || used > 0.84 {
		t.Errorf("the gauge is %v", used)
	}
	page := openBrowser(t, c.dispatchers[0].http)
	page.open("/")
	page.shows("main", "nearly full", "83% of its 16 MiB")

	var refusal response
	testkit.Eventually(t, "a job is refused", func() bool {
		if refusal = c.request(c.dispatchers[0], "POST /v1/jobs?function=big", "a"); refusal.status == http.StatusAccepted {
			c.request(c.dispatchers[0], "GET "+refusal.header.Get("Location")+"?wait=1s", "")
		}
		return refusal.status == http.StatusTooManyRequests
	})
	c.mentions(refusal.body, "DELETE /v1/jobs/ID", "spec.keep")

	page.open("/ui/#/job?id=" + ids[0])
	page.click("Delete")
	page.shows("#notices", "is deleted")
	for _, id := range ids[1:] {
		c.expect("DELETE /v1/jobs/"+id, "", http.StatusNoContent)
	}
	testkit.Eventually(t, "there is room again", func() bool {
		return c.request(c.dispatchers[0], "POST /v1/run?function=big", "a").status == http.StatusOK
	})

	c.define("big", script, "keep: {succeeded: 1s}")
	testkit.Eventually(t, "a lower time frees the rest", func() bool {
		return !strings.Contains(c.expect("GET /v1/functions?function=big", "", http.StatusOK).body, `"space"`)
	})
}

func TestJobsWaitForRoomForTheirResults(t *testing.T) {
	c := newCluster(t, "--maxmemory", "32mb").startSized(1, 1, 1, "FNFLEET_MAX_POOL_BYTES=32MiB")
	c.define("big", "head -c 4000000 /dev/zero")
	c.succeeds("", "pause", "big")
	ids := make([]string, 60)
	for i := range ids {
		ids[i] = c.submit("big", "a")
	}
	c.succeeds("", "resume", "big")

	testkit.Eventually(t, "the last job waits for room, and none runs", func() bool {
		listed := testkit.Must(c.fleet.API().ListFunctions(c.ctx, &fnfleetv1.ListFunctionsRequest{Function: "big"})).GetFunctions()[0]
		return listed.GetRunning() == 0 && c.job(ids[59]).GetError().GetReason() == fnfleetv1.ReasonResultsFull
	})
	c.mentions(c.succeeds("", "status"), "Problem:", "big: ", "so its jobs wait", "delete-job")
	testkit.Eventually(t, "the gauge says so", func() bool { return strings.Contains(c.scrape(), `fnfleet_results_full{function="big"} 1`) })

	for _, id := range ids {
		if size := len(c.ends(id, succeeded, "").Output); size != 4_000_000 {
			t.Errorf("job %s has an output of %d bytes", id, size)
		}
		testkit.Check(t, c.fleet.Delete(c.ctx, id))
	}
	// Each of the function's eight slots may add an output, which Redis holds twice while it stores it. All sixty would take 240 MiB.
	const most = (32 + 8*2*4 + 32) << 20
	peak := testkit.Must(strconv.Atoi(c.redis.InfoMap(c.ctx, "memory").Item("Memory", "used_memory_peak")))
	if t.Logf("Redis's peak was %d MiB", peak>>20); peak > most {
		t.Errorf("that is over %d MiB", most>>20)
	}
}
