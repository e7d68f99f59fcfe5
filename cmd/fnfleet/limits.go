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
		durationFlag("default-deadline", &r.DefaultDeadline, time.Millisecond, "the `DURATION` after which a job with no deadline of its own fails"),
		durationFlag("result-ttl", &r.ResultTTL, time.Second, "the `DURATION` for which a job is kept after it ends"),
	}
}
