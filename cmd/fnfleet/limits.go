package main

import (
	"time"

	"github.com/urfave/cli/v2"
)

// mostPayload leaves a job's script call well within what Redis takes.
const mostPayload = 256 << 20

func (r *role) payloadFlag() cli.Flag {
	return sizeFlag("max-payload", &r.MaxPayload, mostPayload, "the largest `SIZE` of a job's input, and of its output")
}

func (r *role) limitFlags() []cli.Flag {
	if !r.Roles.Dispatcher {
		return nil
	}
	return []cli.Flag{
		r.payloadFlag(),
		sizeFlag("max-pool-bytes", &r.MaxPoolBytes, 1<<50, "refuse jobs while a pool's inputs and results take this `SIZE`"),
		sizeFlag("max-inflight-bytes", &r.Limits.MaxBytes, 1<<40, "the `SIZE` of the inputs and outputs that this dispatcher holds at once; allow eight times that in memory"),
		countFlag("max-calls", &r.Limits.MaxCalls, "the `NUMBER` of calls that this dispatcher has in progress, waiting ones included"),
		countFlag("max-watches", &r.Limits.MaxWatches, "the `NUMBER` of watches on this dispatcher, each with a connection to Redis"),
		countFlag("max-connections", &r.Limits.MaxConnections, "the `NUMBER` of connections to each of this dispatcher's ports"),
		durationFlag("stall-timeout", &r.Limits.StallTimeout, 100*time.Millisecond, "cut off a caller that takes this `DURATION` to send or read one MiB"),
		durationFlag("default-deadline", &r.DefaultDeadline, time.Millisecond, "the `DURATION` after which a job with no deadline of its own fails"),
		durationFlag("result-ttl", &r.ResultTTL, time.Second, "the `DURATION` for which a job is kept after it ends"),
	}
}
