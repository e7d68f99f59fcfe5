// Package jobs implements the fnfleet.v1.Jobs service, which every other way in translates onto. It decides whether
// a job is admitted and which pool it goes to (submit.go), and waits for its end (wait.go). It does not run jobs,
// and keeps nothing of one in memory beyond the call.
package jobs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/artifact"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/function/schedule"
	"github.com/fnfleet/fnfleet/internal/job/callback"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
	"github.com/fnfleet/fnfleet/internal/telemetry/meter"
	"github.com/fnfleet/fnfleet/internal/telemetry/stats"
)

// Config describes a [Service].
type Config struct {
	Fleet     string
	Store     *store.Store
	Members   *member.Directory
	Stats     *stats.Store
	Catalog   *catalog.Catalog
	Resolver  *resolve.Resolver
	Schedules *schedule.Store
	Artifacts *artifact.Store
	// RedisHealth asks Redis why it takes no new job at present.
	RedisHealth func(context.Context) redisconn.Health
	// RedisEviction is [redisconn.Monitor.Eviction].
	RedisEviction func() string
	// AccessFaults names the entries of the access file that admit nobody.
	AccessFaults func() []string
	// DevToken, unless it is empty, is asked of whoever defines or deletes a function. See [devtoken].
	DevToken string
	// MaxPayload bounds an input or an output that is held whole, and MaxStreamed one that goes through the blob store.
	MaxPayload, MaxStreamed int64
	// MaxPoolBytes bounds the inputs and results of one function. If it is 0, the bound follows Redis's maxmemory.
	MaxPoolBytes int64
	// DefaultDeadline bounds a job that sets no deadline, from the end of its delay.
	DefaultDeadline time.Duration
	// ResultTTL is how long a success is kept after it has ended, and a failure at least, unless spec.keep says otherwise.
	ResultTTL time.Duration
	// Poll is how often to look for what no notification announced. 0 never looks.
	Poll time.Duration
	// AllowCommands lets callers define functions that run a command.
	AllowCommands bool
	// AllowCallbacks says where the callbacks of jobs may go.
	AllowCallbacks callback.Allowlist
	// Formats are those that callers may define functions in, besides the fleet's own.
	Formats definition.Formats
	Meter   *meter.Meter
	Log     *slog.Logger
}

// Service implements [fnfleetv1.JobsServer].
type Service struct {
	fnfleetv1.UnimplementedJobsServer
	cfg Config

	// stopping closes when long polls and watches should end, so that they hold up no shutdown.
	stopping    <-chan struct{}
	inbox       *inbox
	outbox      *outbox
	callbacks   *callback.Sender
	delivered   *deliveries
	submissions *prometheus.CounterVec
	// lacksKeys is set while the fleet is sealed and this dispatcher has no keys.
	lacksKeys atomic.Bool
	// maxBytes is the space of each function.
	maxBytes atomic.Int64

	unfollow, stopSealChecks, stopRetention, stopOutbox func()
	stopSchedules, stopCallbacks                        func()
}

// Start returns a service, which must be closed. ctx ends when the dispatcher begins to drain.
func Start(ctx context.Context, cfg Config) (*Service, error) {
	unfollow, err := cfg.Catalog.Follow(ctx, cfg.Poll)
	if err != nil {
		return nil, fmt.Errorf("follow the catalog: %w", err)
	}
	inbox, err := openInbox(ctx, cfg.Store)
	if err != nil {
		unfollow()
		return nil, fmt.Errorf("listen for results in Redis: %w", err)
	}
	s := &Service{
		cfg:           cfg,
		stopping:      ctx.Done(),
		inbox:         inbox,
		delivered:     &deliveries{store: cfg.Store, log: cfg.Log},
		unfollow:      unfollow,
		stopSchedules: func() {},
		submissions: promauto.With(cfg.Meter).NewCounterVec(prometheus.CounterOpts{
			Name: "fnfleet_dispatcher_submissions_total",
			Help: "Jobs offered to this dispatcher, by gRPC status code: OK means accepted.",
		}, []string{"code"}),
	}
	if s.stopSealChecks, err = s.joinSealing(ctx); err != nil {
		unfollow()
		inbox.listener.Close()
		return nil, err
	}
	s.stopRetention = s.followRetention(ctx)
	s.stopCallbacks = s.startCallbacks(ctx)
	if s.stopOutbox, err = s.followOutboxes(ctx); err != nil {
		s.stopOutbox = func() {}
		s.Close()
		return nil, err
	}
	stopSchedules, err := s.followSchedules(ctx)
	if err != nil {
		s.Close()
		return nil, err
	}
	s.stopSchedules = stopSchedules
	cfg.Meter.ExportLoad(cfg.Store)
	return s, nil
}

// Close releases the service, once no call is in progress.
func (s *Service) Close() {
	s.stopSchedules()
	s.stopOutbox()
	s.stopCallbacks()
	s.unfollow()
	s.stopSealChecks()
	s.stopRetention()
	s.inbox.listener.Close()
	s.delivered.flush()
}

// storeError gives a reason to an error that has none: the caller has gone, or Redis has failed.
func storeError(ctx context.Context, err error) error {
	switch {
	case status.Code(err) != codes.Unknown:
		return err
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case redis.IsOOMError(err):
		return problem.Errorf(fnfleetv1.ReasonRedisFull, "Redis is full").
			WithFix("try again when jobs have ended and results expired, raise its maxmemory, or shorten spec.keep or --result-ttl")
	case errors.Is(err, store.ErrNotReplicated):
		return problem.Errorf(fnfleetv1.ReasonNotReplicated, "%v", err).
			WithFix("check Redis's replicas or lower --redis-replicas, then try again (a job that was being submitted may run, so keep its idempotency key)")
	}
	return problem.Errorf(fnfleetv1.ReasonRedisUnavailable, "%v", err).WithFix("check Redis, then try again")
}

// jobError is [storeError] for a call about one job.
func (s *Service) jobError(ctx context.Context, id string, err error) error {
	if errors.Is(err, store.ErrNotFound) {
		kept := s.retention(pool.Limits{})
		return problem.Errorf(problem.NotFound, "there is no job %.80q", id).
			WithFix("check the id, or it has expired or been deleted (unless spec.keep says otherwise, jobs are kept for %s, "+
				"set by --result-ttl, and failed ones for up to %s)", kept.Succeeded, kept.Failed)
	}
	return storeError(ctx, err)
}
