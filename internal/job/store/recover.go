package store

import (
	"context"
	"strings"
	"time"

	"github.com/fnfleet/fnfleet/internal/job/queue"
)

// Recover fires a pool's due timers: it fails jobs past their deadline, takes back what dead workers
// held, and issues tickets to jobs that are due and have none. Anyone may call it at any time. It
// returns the time until the next timer, or 0 if there is none.
func (s *Store) Recover(ctx context.Context, poolID string) (time.Duration, error) {
	for {
		r, err := s.run(ctx, call{script: "recover", pool: poolID, args: []any{batchSize, s.outageGrace.Microseconds()}})
		if err != nil {
			return 0, err
		}
		tickets := r.words("issue")
		if len(tickets) == 0 && !r.has("more") {
			return r.duration("wake"), nil
		}
		if err := s.issue(ctx, poolID, tickets); err != nil {
			return 0, err
		}
	}
}

func (s *Store) issue(ctx context.Context, poolID string, tickets []string) error {
	calls := make([]call, len(tickets))
	for i, ticket := range tickets {
		op, err := queue.EnqueueScript(ctx, s.Queue(poolID), ticket)
		if err != nil {
			return err
		}
		id, generation, _ := strings.Cut(ticket, ".")
		calls[i] = call{script: "issue", pool: poolID, op: op, args: []any{id, generation}}
	}
	_, err := s.runAll(ctx, calls)
	return err
}
