package dispatcher

import (
	"time"

	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
)

// Limits bounds what callers can make one dispatcher hold.
type Limits = inflight.Config

// DefaultLimits returns the limits that nobody has set. They suit a dispatcher with 1 GiB of memory.
func DefaultLimits() Limits {
	return Limits{MaxBytes: 96 << 20, MaxCalls: 4000, MaxWatches: 256, MaxConnections: 5000, StallTimeout: 15 * time.Second}
}

// doors makes a dispatcher's servers, which share its limits.
type doors struct {
	Config
	gate *inflight.Limiter
}

func newDoors(cfg Config) *doors {
	return &doors{cfg, inflight.New(cfg.Limits, cfg.Jobs.Meter, cfg.Jobs.Log)}
}
