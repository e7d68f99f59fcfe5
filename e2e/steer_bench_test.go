//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// BenchmarkBulkChanges times each change of 100,000 jobs, beside their submission. Half are cancelled first, from between
// the others, which costs most.
func BenchmarkBulkChanges(b *testing.B) {
	const n = 100_000
	c := newCluster(b).startSized(1, 0, 1)
	c.ctx = b.Context()
	c.define("bulk", "cat")
	timed := func(name string, want int64, change func(context.Context, client.Bulk) (*fnfleetv1.BulkResult, error), bulk client.Bulk) {
		began := time.Now()
		if got := testkit.Must(change(c.ctx, bulk)).GetCount(); got != want {
			b.Fatalf("%s: %d jobs, want %d", name, got, want)
		}
		b.ReportMetric(time.Since(began).Seconds(), name+"-s")
	}

	began := time.Now()
	specs := make([]*fnfleetv1.JobSpec, 1000)
	for i := range specs {
		specs[i] = client.Spec("bulk", []byte("input"), client.WithLabel("half", fmt.Sprint(i%2)))
	}
	for range n / len(specs) {
		testkit.Must(c.fleet.API().BatchSubmit(c.ctx, &fnfleetv1.BatchSubmitRequest{Specs: specs}))
	}
	b.ReportMetric(time.Since(began).Seconds(), "submit-s")
	timed("count", n, c.fleet.BulkCancel, client.Bulk{All: true, DryRun: true})
	timed("cancel-half", n/2, c.fleet.BulkCancel, client.Bulk{Filter: client.Filter{Labels: map[string]string{"half": "0"}}})
	timed("cancel-rest", n/2, c.fleet.BulkCancel, client.Bulk{All: true})
	timed("delete", n, c.fleet.BulkDelete, client.Bulk{All: true})

	// With no worker, jobs fail at their deadlines. Their retries have as long, and nothing then fires those.
	c.submitAlike(n, "bulk", "input", client.WithDeadline(time.Second))
	testkit.Eventually(b, "all have failed", func() bool {
		page := testkit.Must(c.fleet.API().List(c.ctx, &fnfleetv1.ListRequest{State: queued, PageSize: 1}))
		return len(page.GetJobs()) == 0
	})
	c.schedulers[0].Stop(syscall.SIGTERM)
	timed("retry", n, c.fleet.BulkRetry, client.Bulk{All: true})
}
