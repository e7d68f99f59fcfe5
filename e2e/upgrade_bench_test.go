//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/job/migrate"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// BenchmarkMigration times the migration of queued jobs of 24c4408, in one pool. The time for each job should not grow with their number.
func BenchmarkMigration(b *testing.B) {
	benchmarked = true
	for _, jobs := range []int{20_000, 100_000, 1_000_000} {
		b.Run(fmt.Sprint(jobs), func(b *testing.B) {
			ctx, rdb := b.Context(), testkit.Connect(b, testkit.RealRedis(b))
			restore(b, rdb, oldRedis(b))
			addOldJobs(b, rdb, jobs)
			memory := func(name string) float64 { return float64(integer(rdb.InfoMap(ctx, "memory").Item("Memory", name))) }
			before, cfg, began := memory("used_memory"), migration(rdb), time.Now()
			cfg.Step = 0
			b.ResetTimer()
			testkit.Check(b, migrate.Run(ctx, cfg))
			b.StopTimer()
			b.ReportMetric(float64(time.Since(began).Microseconds())/float64(jobs), "µs/job")
			b.ReportMetric(memory("used_memory_peak")/before, "peak/before")
			b.ReportMetric(memory("used_memory")/before, "after/before")
			if queued := rdb.LLen(ctx, workTasks+"pending").Val(); queued < int64(jobs) {
				b.Fatalf("%d of %d jobs are queued", queued, jobs)
			}
		})
	}
}
