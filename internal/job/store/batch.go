package store

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// Concurrent calls of one script on one pool share a run of it. A call that finds no run under way is sent at once.
// Calls that come meanwhile form the next batch, which is sent when that run returns. So a lone call never waits, and
// batches grow with the load.

const (
	// maxBatch bounds a batch, and so how long one run holds Redis.
	maxBatch = 64
	// maxBatchedBytes keeps a small call from waiting for a large one's payload.
	maxBatchedBytes = 64 << 10
	// maxBatchWait is how long a batch waits for the previous one, whose connection may be dead.
	maxBatchWait = 100 * time.Millisecond
)

// batchable are the scripts that are called for each job.
var batchable = []string{"submit", "finish", "get", "cancel", "retried", "append_log", "read_log"}

// batch is the calls that one run of a script serves. They have the same pool, script and number of arguments.
type batch []call

// batchKey is what calls must share to be batched. It includes the pool, so that a slow node of a Cluster delays no other.
type batchKey struct{ script, pool string }

func (c call) batchKey() batchKey { return batchKey{c.script, c.pool} }

func (c call) bytes() (n int) {
	for _, arg := range c.args {
		if payload, ok := arg.([]byte); ok {
			n += len(payload)
		}
	}
	return n
}

// pendingBatch is a batch that is being filled or has been sent.
type pendingBatch struct {
	batch   batch // guarded by batcher.mu, as is sent
	sent    bool
	replies []reply
	done    chan struct{}
}

// batcher knows the latest pending batch of each key.
type batcher struct {
	mu   sync.Mutex
	last map[batchKey]*pendingBatch
}

// join adds a call to a batch, and returns its index there. The caller that gets index 0 must send the batch, after
// previous has returned, if there is one.
func (b *batcher) join(c call) (p *pendingBatch, index int, previous *pendingBatch) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p = b.last[c.batchKey()]; p == nil || p.sent || len(p.batch) == maxBatch {
		p, previous = &pendingBatch{sent: p == nil, done: make(chan struct{})}, p
		b.last[c.batchKey()] = p
	}
	p.batch = append(p.batch, c)
	return p, len(p.batch) - 1, previous
}

func (s *Store) sendBatch(ctx context.Context, p *pendingBatch) {
	s.batcher.mu.Lock()
	p.sent = true
	s.batcher.mu.Unlock()

	p.replies = s.send(ctx, p.batch)

	s.batcher.mu.Lock()
	if key := p.batch[0].batchKey(); s.batcher.last[key] == p {
		delete(s.batcher.last, key)
	}
	s.batcher.mu.Unlock()
	close(p.done)
}

// runBatched is [Store.run], in a batch with concurrent calls.
func (s *Store) runBatched(ctx context.Context, c call) reply {
	if !slices.Contains(batchable, c.script) || c.bytes() > maxBatchedBytes || ctx.Err() != nil {
		return s.send(ctx, batch{c})[0]
	}
	p, index, previous := s.batcher.join(c)
	switch {
	case index == 0 && previous == nil:
		s.sendBatch(ctx, p)
	case index == 0:
		go func() {
			select {
			case <-previous.done:
			case <-time.After(maxBatchWait):
			}
			s.sendBatch(context.WithoutCancel(ctx), p) // the client's timeouts bound it
		}()
	}

	select {
	case <-p.done:
		return p.replies[index]
	case <-ctx.Done():
	}
	// The call will still be sent. Waiting for it keeps a caller that undoes it next, as by a cancel, from overtaking it.
	select {
	case <-p.done:
		return p.replies[index]
	case <-time.After(2 * maxBatchWait):
		return reply{err: fmt.Errorf("%s in Redis: %w", c.script, ctx.Err())}
	}
}
