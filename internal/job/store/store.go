// Package store owns two things in Redis: a fleet's jobs (job_*.go and lua/job), and its registry of pods
// (pod_registry.go and lua/pod). They share a package because one script must change both, as when a job is taken
// together with a pod's slot. It does not call functions or start pods, and knows no caller.
//
// Every change is one Lua script, on the keys of one pool, and has the same effect when it is sent
// twice, because the Redis client resends after a lost reply. Attempts and reservations carry random
// tokens for that reason, and so that only their holder can end them. Time comes from Redis's clock.
// One run of a script may serve several calls, each as if it had run alone.
//
// A pool's keys start with "fnfleet:{FLEET.POOL}:", and so share a Cluster slot with its asynq queue:
//
//	pool        hash: definition, limits, stored bytes, the last failed start, whether the last call went unanswered, its pause, recovery's last look,
//	            a job that waits for an empty pod, and the lease of one that runs alone in the pool
//	job:ID      hash: the job's record
//	in:ID       string: its input, until it ends or, if it fails, until it is retried
//	out:ID      hash: its output, its log (cut, and perhaps whole), and its results or HTTP head as a protobuf Job that has only those
//	cache:D     hash: the result of the input with digest D, as in out:ID, and its sizes
//	cached      sorted set of those digests, by when they expire
//	cachedBytes hash: what each of them takes, and the total
//	flights     hash: a digest and a timeout, to the unfinished job that identical ones follow
//	after:ID    list of the jobs that follow that one
//	jobs:STATE  sorted set of job ids, by creation time. The state "scheduled" is stored as "held"
//	changes     sorted set of job ids, by their last change
//	expiry      sorted set of ended jobs, by when they are forgotten
//	sync        set of unfinished jobs whose caller waits
//	timers      sorted set of delays, deadlines, leases and reservations, by when they fall due
//	leases      hash: an attempt's token to its job and pod
//	waiting     string: marks that a take waits for the next task
//	revoked:T   string: marks the token of a take that must not begin an attempt
//	pods        set of pod names
//	pod:NAME    hash: the pod's record
//	ready       sorted set of ready pods, by load; those at a limit of their own come last
//
// The fleet's index of pools is "fnfleet:{FLEET}:pools" and "fnfleet:{FLEET}:visits", its paused functions
// are in "fnfleet:{FLEET}:paused", and an idempotency key is "fnfleet:FLEET:key:HASH". A fleet that seals every job
// has the key "fnfleet:FLEET:sealed".
//
// A job whose record names a key has its input, its result and the message of its function's failure sealed.
package store

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/seal"
)

// ErrNotFound means that a job or pool does not exist, or no longer does.
var ErrNotFound = errors.New("not found")

// Defaults of [Config].
const (
	DefaultLeaseTTL = 3 * time.Second
	DefaultMaxPools = 10_000
)

// stepSize bounds the jobs that one run of a script works on, and so how long it holds Redis.
const stepSize = 200

// Config says whose records a [Store] holds.
type Config struct {
	// Fleet keeps fleets that share a Redis apart. It is a DNS label.
	Fleet string
	// LeaseTTL is how long a lease or a reservation lasts unless it is renewed.
	LeaseTTL time.Duration
	// MaxPools bounds the pools that have jobs, results or pods.
	MaxPools int
	// Keys open what is sealed. It may be nil.
	Keys *seal.Keyring
	// Replicas is how many must have a job before it is accepted, and an outcome before it is read. Unless that is 0,
	// Confirming is a client for commands that block for [ReplicaWait].
	Replicas   int
	Confirming redis.UniversalClient
	// Member names this process, on the attempts that it takes.
	Member string
	// OnCompletion may be nil, and must not block.
	OnCompletion func(Completion)
}

// Store is one fleet's records. It is safe for concurrent use.
type Store struct {
	rdb       redis.UniversalClient
	cfg       Config
	openGrace time.Duration
	// outageGrace is how long nothing lapses after Redis may have been away. See recover.lua.
	outageGrace time.Duration
	// logWait bounds the wait of [Store.Get] for the log of a cancelled job.
	logWait time.Duration
	batcher batcher
}

// New returns the store of a fleet.
func New(rdb redis.UniversalClient, cfg Config) *Store {
	cfg.LeaseTTL = cmp.Or(cfg.LeaseTTL, DefaultLeaseTTL)
	cfg.MaxPools = cmp.Or(cfg.MaxPools, DefaultMaxPools)
	if cfg.OnCompletion == nil {
		cfg.OnCompletion = func(Completion) {}
	}
	return &Store{rdb: rdb, cfg: cfg, openGrace: openGrace, outageGrace: cfg.LeaseTTL / 2, logWait: 2 * time.Second, batcher: batcher{last: map[batchKey]*pendingBatch{}}}
}

// Redis returns the client, for the queues that live beside the store.
func (s *Store) Redis() redis.UniversalClient { return s.rdb }

// Queue names the asynq queue of a pool.
func (s *Store) Queue(poolID string) string { return s.cfg.Fleet + "." + poolID }

// RenewInterval is how often a holder renews: two renewals in a row may fail without harm.
func (s *Store) RenewInterval() time.Duration { return s.cfg.LeaseTTL / 3 }

func (s *Store) poolKey(poolID, name string) string {
	return "fnfleet:{" + s.Queue(poolID) + "}:" + name
}

func (s *Store) fleetKey(name string) string { return "fnfleet:" + s.cfg.Fleet + ":" + name }

// NewToken returns 80 random bits in hex.
func NewToken() string {
	var b [10]byte
	_, _ = rand.Read(b[:]) // it never fails
	return hex.EncodeToString(b[:])
}

// Every record names its format: sealedFormat for a sealed job, and format for all else. prelude.lua has the same numbers.
const format, sealedFormat = 1, 2

// record is a script's answer: named fields, any of which may be absent or, which is the same, empty.
type record map[string]string

// newRecord reads a list of names and values.
func newRecord[T any](flat []T) record {
	r := make(record, len(flat)/2)
	for i := 0; i+1 < len(flat); i += 2 {
		name, _ := any(flat[i]).(string)
		switch value := any(flat[i+1]).(type) {
		case string:
			r[name] = value
		case int64:
			r[name] = strconv.FormatInt(value, 10)
		}
	}
	return r
}

func checkFormat(version int64) error {
	if version > sealedFormat {
		return fmt.Errorf("a record has format %d and this release reads up to %d: upgrade fnfleet", version, sealedFormat)
	}
	return nil
}

func (r record) has(name string) bool { return r[name] != "" }

func (r record) int(name string) int64 {
	n, _ := strconv.ParseInt(r[name], 10, 64) // absent means 0
	return n
}

func (r record) int32(name string) int32 {
	n, _ := strconv.ParseInt(r[name], 10, 32)
	return int32(n)
}

func (r record) duration(name string) time.Duration {
	return time.Duration(r.int(name)) * time.Microsecond
}

func (r record) time(name string) time.Time {
	if !r.has(name) {
		return time.Time{}
	}
	return time.UnixMicro(r.int(name))
}

func (r record) words(name string) []string { return strings.Fields(r[name]) }
