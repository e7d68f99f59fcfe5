package migrate

import (
	"context"
	"time"

	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

// A caller may be waiting at an old dispatcher when the fence comes. That dispatcher takes its errors for an outage of Redis, and
// would hold the call until it stops. So for a while after a migration, roles send it the outcome in the form that it can read.

const (
	// relayFor outlasts the old dispatchers of a rolling update.
	relayFor   = 10 * time.Minute
	relayEvery = 100 * time.Millisecond
)

var relayScript = poolScript("relay")

// relay returns once no caller of an old dispatcher waits, or ctx has ended.
func (m *migration) relay(ctx context.Context) {
	key := fleetKey(m.Fleet, "oldWaiters")
	for {
		pools, err := m.rdb.SMembers(ctx, key).Result()
		if err == nil && len(pools) == 0 {
			return
		}
		pause := relayEvery
		if err != nil {
			pause = watchEvery
		}
		// After an error the next round tries again.
		_ = eachPool(ctx, pools, func(ctx context.Context, id string) error {
			for cursor := "0"; ; {
				answer, err := m.onPool(ctx, relayScript, id, cursor, m.Step).StringSlice()
				if err == nil && answer[1] == "0" {
					return m.rdb.SRem(ctx, key, id).Err()
				}
				if err != nil || answer[0] == "0" {
					return err
				}
				cursor = answer[0]
			}
		})
		if !sleep.For(ctx, pause) {
			return
		}
	}
}

// noteWaiters enters a converted pool among those that relay visits, if an old dispatcher waits for any of its jobs.
func (m *migration) noteWaiters(ctx context.Context, id string) error {
	waited, err := m.rdb.Exists(ctx, m.poolKey(id, "oldWaiters")).Result()
	if err == nil && waited > 0 {
		_, err = m.onFleet(ctx, "relay", id, relayFor.Milliseconds())
	}
	return err
}
