// Package store owns two things in Redis: a fleet's jobs (job_*.go and lua/job), and its registry of pods
// (pod_registry.go and lua/pod). They share a package because one script must change both, as when a job is taken
// together with a pod's slot. It does not call functions or start pods, and knows no caller.
//
// Every change is one Lua script, on the keys of one pool, and has the same effect when it is sent
// twice, because the Redis client resends after a lost reply. Attempts and reservations carry random
// tokens for that reason, and so that only their holder can end them. Time comes from Redis's clock.
// One run of a script may serve several calls, each as if it had run alone.
//
// A job's record is the hash of its asynq task, "asynq:{FLEET.POOL}:t:ID", where ID is the job's id less its pool's.
// asynq's lists and sets of that queue are the job's queue, its lease and its expiry: see tasks.lua in package queue.
// Beside asynq's own fields, a record has:
//
//	always     created, deadline, timeout, maxAttempts, maxOutput, size (the bytes of its input or result)
//	if used    sealKey, retry, retryOf, owner, trace, wholeLog, notBefore, bound (until when an idempotency key may name it),
//	           priority (unless normal), fairKey, labels, extra, group (its lane), counted (under perKey.maxQueued),
//	           schedule, scheduledFor,
//	           followUp, sync, delivered, inboxes, and for the cache digest, cacheTTL, cacheSize, flight and followed
//	once taken token (of its lease), call (the first token, once another worker has adopted the call), attempts, pod, worker,
//	           started, podCreated, podReady, alone, stalledUntil, detached, earlier (its other attempts, as JSON),
//	           revision, and runs and image (if a rollback has moved it: see pool_revision.go)
//	           and progress, and the fields of lua/lib/log.lua
//	with blobs streams (see [Streaming]), needsBlobs (its output has had to wait for the store), and those of blob_ledger.go
//	if retried retries, deferrals (its answers of "not now"), base (its attempts before the last retry), nextAttempt
//	once ended outcome, finished, expires, ran, cached, outputSize, exitCode, signal, reason, message, timedOut, inputSize (if
//	           the input is kept), retriedAs, correction (see [Original]), expired (if only the record is left)
//
// A field that a job does not use costs nothing, so a new one needs no new format. Redis packs a hash tightly only while
// all its values are short, which is why inputs and results have keys of their own. A job whose record names a sealKey has
// its input, its result, its log and the messages of its progress and its function's failure sealed.
//
// A pool's other keys start with "fnfleet:{FLEET.POOL}:", and so share the queue's Cluster slot:
//
//	state       hash: the pool's definition, function, min and idle; its pause, its last failed start and recovery's last look;
//	            until when somebody watches; and, packed as prelude.lua reads them, limits, retention, usage, flags and elsewhere;
//	            lane, the one that the pending list holds; and lanes, while it has others or a limit (see lanes.lua)
//	lane:NAME   string: a lane's place, counts and pass
//	fresh:P     sorted set of the lanes of priority P that have just got jobs; ranked:P has the others that may start one
//	held        sorted set of the lanes that a limit holds
//	charges     hash: a leased job to its lane, and since when that is charged for it
//	in:ID       string: a job's input, until it ends or, if it fails, until it is retried
//	out:ID      hash: its output, its log (cut, and perhaps whole), and its results or HTTP head as a protobuf Job that has only those
//	log:ID      sorted set: what its running call and its earlier ones have printed
//	refused:ID  string: marks, for a minute, that a job with an idempotency key was refused
//	index:KIND  sorted set of job ids by creation time, for listings. KIND is open, sync, succeeded, failed or cancelled
//	due         sorted set of timers: one for each unfinished job, and one for each reserved pod
//	steps:ID    hash: what a pipeline's job has of its step. job_pipeline.go describes it, and the fields of parents and children
//	outbox      sorted set of the jobs that a dispatcher must follow up, by when
//	holders     hash: a lease's token to its job and pod
//	changed     sorted set of job ids, by their last change while somebody watched
//	cache:D     hash: the result of the input with digest D, as in out:ID, and its sizes
//	cached      sorted set of those digests, by when they expire
//	cachedBytes hash: what each of them takes, and the total
//	flights     hash: a digest and a timeout, to the unfinished job that identical ones follow
//	after:ID    list of the jobs that follow that one
//	pods        set of pod names
//	pod:NAME    hash: the pod's record
//	ready       sorted set of ready pods, by load; those at a limit of their own come last
//	wantsPod    string: since when the pool has needed a pod that the function's other pools hold
//
// A function's pools share the keys rate, turns and key:KEY, which limits.lua describes, under the tag of [pool.Pool.CommonID].
// The fleet's index of pools is described in pool_index.go, and all that a callback stores in callback_queue.go.
// An idempotency key is "fnfleet:FLEET:key:HASH", and a fleet
// that seals every job has the key "fnfleet:FLEET:sealed". Package migrate brings earlier formats to this one.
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

	"github.com/fnfleet/fnfleet/internal/platform/blob"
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
	// LeaseTTL is how long a lease or a reservation lasts unless it is renewed. A lease whose call can be adopted lasts half as long.
	LeaseTTL time.Duration
	// MaxPools bounds the pools that have jobs, results or pods.
	MaxPools int
	// Keys open what is sealed. It may be nil.
	Keys *seal.Keyring
	// Blobs has the large inputs and outputs. It may be nil.
	Blobs *blob.Store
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
	// stallGrace is how long a job's last attempt waits for a silent worker, if no other can adopt its call.
	stallGrace time.Duration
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
	return &Store{
		rdb: rdb, cfg: cfg, openGrace: openGrace, outageGrace: cfg.LeaseTTL / 2, stallGrace: time.Minute,
		logWait: 2 * time.Second, batcher: batcher{last: map[batchKey]*pendingBatch{}},
	}
}

// Redis returns the client, for the queues that live beside the store.
func (s *Store) Redis() redis.UniversalClient { return s.rdb }

// Queue names the asynq queue of a pool.
func (s *Store) Queue(poolID string) string { return s.cfg.Fleet + "." + poolID }

// RenewInterval is how often a holder renews: two renewals in a row may fail without harm, even to the shorter kind of lease.
func (s *Store) RenewInterval() time.Duration { return s.cfg.LeaseTTL / 6 }

// leaseTTL returns how long an attempt's lease lasts. The lapse of one whose call can be adopted does no harm, so it is shorter.
func (s *Store) leaseTTL(attachable bool) int64 {
	if attachable {
		return s.cfg.LeaseTTL.Microseconds() / 2
	}
	return s.cfg.LeaseTTL.Microseconds()
}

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

// format is that of the keys above. The records of pools, pods and idempotency keys name it. prelude.lua has the same number.
const format = 3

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
	if version > format {
		return fmt.Errorf("a record has format %d and this release reads up to %d: upgrade fnfleet", version, format)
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
