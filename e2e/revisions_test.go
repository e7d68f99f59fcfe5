//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestOnePodIsSharedByRevisionsAndTheNewestIsNotStarved(t *testing.T) {
	c := newCluster(t).start()
	// A run that finds the lock taken overlaps with another, and fails.
	script := fmt.Sprintf("mkdir %[1]s || exit 1; sleep 0.05; rmdir %[1]s; echo ", c.path("lock"))
	var firsts []string
	for _, revision := range []string{"a", "b"} {
		c.define("fn", script+revision, "pods: {max: 1, concurrency: 1}")
		firsts = append(firsts, c.submit("fn", ""))
		c.submitMany(1000, "", "fn") // a minute of work
	}
	c.define("fn", script+"c", "pods: {max: 1, concurrency: 1}")
	if got := string(c.call("fn", "").Output); got != "c\n" {
		t.Errorf("a new job printed %q", got)
	}

	if len(c.jobs(client.Filter{State: queued})) == 0 {
		t.Error("the newest revision waited for the whole backlog")
	}
	for _, id := range firsts {
		c.ends(id, succeeded, "")
	}
	if overlapped := c.jobs(client.Filter{State: failed}); len(overlapped) > 0 {
		t.Errorf("%d runs overlapped with another", len(overlapped))
	}
}

func TestAnInactivePoolsDelayedJobStartsOnTime(t *testing.T) {
	c := newCluster(t).start()
	c.define("fn", "cat")
	id := c.submit("fn", "late", client.WithDelay(27*time.Second))
	testkit.Eventually(t, "the pool is not visited", func() bool { return c.redis.ZScore(c.ctx, "fnfleet:{default}:due", id[:16]).Val() > 0 })
	if functions := testkit.Must(c.fleet.API().ListFunctions(c.ctx, &fnfleetv1.ListFunctionsRequest{Function: "fn"})); functions.GetFunctions()[0].GetQueued() != 1 {
		t.Errorf("the listing has %v", functions)
	}
	if job := c.ends(id, succeeded, "").Job; job.GetStartedAt().AsTime().Before(job.GetNotBefore().AsTime()) {
		t.Errorf("it started early: %v", job)
	}
}
