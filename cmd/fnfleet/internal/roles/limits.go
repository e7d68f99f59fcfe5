package roles

import (
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
)

// mostPayload leaves a job's script call well within what Redis takes.
const mostPayload = 256 << 20

func (r *role) payloadFlag() cli.Flag {
	return cmdline.Size("max-payload", &r.MaxPayload, mostPayload, "the largest `SIZE` of a job's input, and of its output")
}

func (r *role) limitFlags() []cli.Flag {
	if !r.Roles.Dispatcher {
		return nil
	}
	return []cli.Flag{
		r.payloadFlag(),
		cmdline.Size("max-pool-bytes", &r.MaxPoolBytes, 1<<50, "refuse jobs while a pool's inputs and results take this `SIZE`"),
		cmdline.Size("max-inflight-bytes", &r.Limits.MaxBytes, 1<<40, "the `SIZE` of the inputs and outputs that this dispatcher holds at once; allow eight times that in memory"),
		cmdline.Count("max-calls", &r.Limits.MaxCalls, "the `NUMBER` of calls that this dispatcher has in progress, waiting ones included"),
		cmdline.Count("max-watches", &r.Limits.MaxWatches, "the `NUMBER` of watches on this dispatcher, each with a connection to Redis"),
		cmdline.Count("max-connections", &r.Limits.MaxConnections, "the `NUMBER` of connections to each of this dispatcher's ports"),
		cmdline.Duration("stall-timeout", &r.Limits.StallTimeout, 100*time.Millisecond, "cut off a caller that takes this `DURATION` to send or read one MiB"),
		cmdline.Duration("default-deadline", &r.DefaultDeadline, time.Millisecond, "the `DURATION` after which a job with no deadline of its own fails"),
		cmdline.Duration("result-ttl", &r.ResultTTL, time.Second, "the `DURATION` for which a job is kept after it ends"),
	}
}
