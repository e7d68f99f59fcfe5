package membudget

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

// heapLimit is Go's memory limit in a worker. It is about what the lanes other than [Heavy] hold when they are full.
const heapLimit = 160 << 20

// LimitHeap has Go collect garbage before the process passes its share of the budget, until ctx ends. By itself, Go
// lets garbage grow as large as what is in use.
//
// A fixed limit would have the collector run without a pause in a worker that rightly needs more, as for a raised
// --max-payload. So the limit stays a quarter above what is in use. A lower GOMEMLIMIT is kept.
func LimitHeap(ctx context.Context) {
	given := debug.SetMemoryLimit(-1)
	defer debug.SetMemoryLimit(given)
	inUse := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/memory/classes/heap/unused:bytes"}}
	for more := true; more; more = sleep.For(ctx, time.Second) {
		metrics.Read(inUse)
		var sum int64
		for _, sample := range inUse {
			sum += int64(sample.Value.Uint64()) //nolint:gosec // it is far below the overflow
		}
		debug.SetMemoryLimit(min(given, max(heapLimit, sum+sum/4)))
	}
}
