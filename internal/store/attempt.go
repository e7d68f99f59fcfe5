package store

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/queue"
	"github.com/fnfleet/fnfleet/internal/seal"
)

// MaxTakeWait is the longest that [Store.TakeNext] waits.
const MaxTakeWait = 2 * time.Second

// Attempt is one run of a job, and its lease on a slot of a pod.
type Attempt struct {
	Token string
	JobID string
	// Ticket and Message are the asynq task's id, and the dequeue's answer.
	Ticket, Message string
	Input           []byte
	Timeout         time.Duration
	MaxOutput       int64
	Pod             Endpoint
	// Slots and Burst are the pool's concurrency and burst.
	Slots, Burst int32
	// Trace and WholeLog are the submission's.
	Trace    string
	WholeLog bool

	keyID string
	key   *seal.Key // set by [Store.Unseal]
	// These are the submission's digest, and its pool's limits then.
	digest    string
	cacheTTL  time.Duration
	cacheSize int64
}

// Endpoint is how to call a pod. A virtual pod has only a name.
type Endpoint struct {
	Name, Address, Secret string
}

// Advice is what a worker should do about a pool after a take.
type Advice struct {
	// Again means that another take may succeed.
	Again bool
	// Empty means that the attempt's job was the last in the queue.
	Empty bool
	// Grow means that the pool needs a pod and has room for one.
	Grow bool
	// Wake is the time until [Store.Recover] has work or a start may be retried, or 0 for never.
	Wake time.Duration
}

// Take begins an attempt on the pool's next job and leases the least loaded pod to it. If there is
// no job or no free slot, it returns no attempt and the queue stays as it was. After an error, a
// repeat with the same token returns the attempt that the first call may have begun.
func (s *Store) Take(ctx context.Context, poolID, token string, dequeue queue.Op) (*Attempt, Advice, error) {
	r, err := s.run(ctx, s.takeCall(poolID, token, dequeue))
	if err != nil {
		return nil, Advice{}, err
	}
	attempt, advice := decodeTake(token, r)
	return attempt, advice, nil
}

// TakeNext is [Store.Take] as soon as the queue has a ticket, or after [MaxTakeWait]. The take waits
// inside Redis and runs right behind the submission, which spares the job the doorbell's round trip.
// It holds one of the connections of waiting meanwhile, and closing that client interrupts it.
func (s *Store) TakeNext(ctx context.Context, waiting redis.UniversalClient, poolID, token string, dequeue queue.Op) (*Attempt, Advice, error) {
	c := s.takeCall(poolID, token, dequeue)
	keys, args := s.operands(c)
	pipe := waiting.Pipeline()
	pipe.Set(ctx, s.poolKey(poolID, "waiting"), "", MaxTakeWait)
	queue.AwaitTicket(ctx, pipe, s.Queue(poolID), MaxTakeWait)
	pipe.Del(ctx, s.poolKey(poolID, "waiting"))
	cmd := c.compile().EvalSha(ctx, pipe, keys, args...)
	_, _ = pipe.Exec(ctx) // the take holds its own error, and the wait's does not matter
	r, err := s.resolve(ctx, c, cmd)
	if err != nil {
		return nil, Advice{}, err
	}
	attempt, advice := decodeTake(token, r)
	return attempt, advice, nil
}

// Revoke withdraws a take that failed and will not be repeated. If it began an attempt, the job is
// handed back, and needs [Store.Recover] to issue its next ticket.
func (s *Store) Revoke(ctx context.Context, poolID, token string) error {
	_, err := s.run(ctx, call{script: "revoke", pool: poolID, args: []any{token, time.Minute.Milliseconds()}})
	return err
}

func (s *Store) takeCall(poolID, token string, dequeue queue.Op) call {
	return call{script: "take", pool: poolID, op: dequeue, args: []any{token, s.cfg.LeaseTTL.Microseconds()}}
}

func decodeTake(token string, r record) (*Attempt, Advice) {
	advice := Advice{Again: r.has("again"), Empty: r.has("empty"), Grow: r.has("grow"), Wake: r.duration("wake")}
	if !r.has("id") {
		return nil, advice
	}
	return &Attempt{
		Token:     token,
		JobID:     r["id"],
		Ticket:    r["ticket"],
		Message:   r["message"],
		Input:     []byte(r["input"]),
		Timeout:   r.duration("timeout"),
		MaxOutput: r.int("maxOutput"),
		Pod:       Endpoint{Name: r["pod"], Address: r["address"], Secret: r["secret"]},
		Slots:     r.int32("slots"),
		Burst:     r.int32("burst"),
		Trace:     r["trace"],
		WholeLog:  r.has("wholeLog"),
		keyID:     r["key"],
		digest:    r["digest"],
		cacheTTL:  r.duration("cacheTTL"),
		cacheSize: r.int("cacheSize"),
	}, advice
}

// Renew extends the leases of attempts. It returns the tokens of those that should stop, because
// their job has ended or passed to another attempt.
func (s *Store) Renew(ctx context.Context, attempts []*Attempt) (stop []string, err error) {
	tokens := map[string][]any{}
	for _, a := range attempts {
		tokens[poolOf(a.JobID)] = append(tokens[poolOf(a.JobID)], a.Token)
	}
	var calls []call
	for poolID, all := range tokens {
		for batch := range slices.Chunk(all, batchSize) {
			calls = append(calls, call{script: "renew", pool: poolID, args: append([]any{s.cfg.LeaseTTL.Microseconds()}, batch...)})
		}
	}
	for _, r := range s.runEach(ctx, calls) {
		stop, err = slices.AppendSeq(stop, maps.Keys(r.record)), cmp.Or(err, r.err)
	}
	return stop, err
}
