package store

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Concurrent calls of a script share runs. One that finds its lane clear is sent at once. Those that come while it is
// under way gather, and are sent as one party when it is answered. So a lone call never waits, and parties grow with the load.

const (
	// maxSharedBytes keeps a small call from waiting for a large one's payload.
	maxSharedBytes = 64 << 10
	// maxGathering is how long a party waits for the one ahead, whose connection may be dead.
	maxGathering = 100 * time.Millisecond
)

// lane holds calls that can share a run. Each pool has its own, so that a slow node of a Cluster holds up no other.
type lane struct{ script, pool string }

func (c call) lane() lane { return lane{c.script, c.pool} }

func (c call) bytes() (n int) {
	for _, arg := range c.args {
		if payload, ok := arg.([]byte); ok {
			n += len(payload)
		}
	}
	return n
}

// trip is a party on its way.
type trip struct {
	party   party // guarded by lanes.mu, as is sent
	sent    bool
	replies []reply
	done    chan struct{}
}

// lanes knows the last trip of each lane that has any.
type lanes struct {
	mu   sync.Mutex
	last map[lane]*trip
}

// join gives a call its place in a trip. Whoever has the first must see to it that the trip is made, behind ahead.
func (l *lanes) join(c call) (t *trip, place int, ahead *trip) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t = l.last[c.lane()]; t == nil || t.sent || len(t.party) == maxParty {
		t, ahead = &trip{sent: t == nil, done: make(chan struct{})}, t
		l.last[c.lane()] = t
	}
	t.party = append(t.party, c)
	return t, len(t.party) - 1, ahead
}

func (s *Store) travel(ctx context.Context, t *trip) {
	s.lanes.mu.Lock()
	t.sent = true
	s.lanes.mu.Unlock()

	t.replies = s.send(ctx, t.party)

	s.lanes.mu.Lock()
	if key := t.party[0].lane(); s.lanes.last[key] == t {
		delete(s.lanes.last, key)
	}
	s.lanes.mu.Unlock()
	close(t.done)
}

// runShared is [Store.run] in the company of concurrent calls.
func (s *Store) runShared(ctx context.Context, c call) reply {
	if !slices.Contains(shareable, c.script) || c.bytes() > maxSharedBytes || ctx.Err() != nil {
		return s.send(ctx, party{c})[0]
	}
	t, place, ahead := s.lanes.join(c)
	switch {
	case place == 0 && ahead == nil:
		s.travel(ctx, t)
	case place == 0:
		go func() {
			select {
			case <-ahead.done:
			case <-time.After(maxGathering):
			}
			s.travel(context.WithoutCancel(ctx), t) // the client's timeouts bound it
		}()
	}

	select {
	case <-t.done:
		return t.replies[place]
	case <-ctx.Done():
	}
	// The call will still be sent. A caller that undoes it next should not overtake it.
	select {
	case <-t.done:
		return t.replies[place]
	case <-time.After(2 * maxGathering):
		return reply{err: fmt.Errorf("%s in Redis: %w", c.script, ctx.Err())}
	}
}
