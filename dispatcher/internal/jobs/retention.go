package jobs

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

const (
	defaultKeepFailed = 7 * 24 * time.Hour
	// Without --max-pool-bytes, a function may take defaultMaxBytes, or one in redisShares of Redis's maxmemory if that is less.
	// Its failures, its cache, its calls in progress and the allocator's rounding can double that.
	defaultMaxBytes, redisShares = 1 << 30, 4
	// maxMemoryEvery is how often Redis's maxmemory is read again.
	maxMemoryEvery = 30 * time.Second
	// retainPause comes between a change and its application to stored jobs. Submissions carry the settings too, and
	// this lets those that were sent with the old ones arrive first.
	retainPause = 500 * time.Millisecond
)

// Delete implements [fnfleetv1.JobsServer].
func (s *Service) Delete(ctx context.Context, req *fnfleetv1.DeleteRequest) (*fnfleetv1.DeleteResponse, error) {
	if err := mayChange(ctx); err != nil {
		return nil, err
	}
	job, err := s.read(ctx, req.GetId(), store.Summary, "")
	if err != nil {
		return nil, err
	}
	if err := s.cfg.Store.Delete(ctx, job.GetId()); errors.Is(err, store.ErrUnfinished) {
		return nil, problem.Errorf(problem.FailedPrecondition,
			"job %s is %s, and only one that has ended can be deleted", job.GetId(), job.GetState().Word()).
			WithFix("cancel it first, or wait for its end")
	} else if err != nil {
		return nil, s.jobError(ctx, job.GetId(), err)
	}
	return &fnfleetv1.DeleteResponse{}, nil
}

// checkOutputKept refuses a success of which only the record is left. Any other outcome is whole without its output.
func checkOutputKept(job *fnfleetv1.Job) error {
	if job.GetOutputExpired() && job.GetState() == fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
		return OutputExpired(job)
	}
	return nil
}

// OutputExpired is the answer to a request for an output that is gone.
func OutputExpired(job *fnfleetv1.Job) error {
	return problem.Errorf(fnfleetv1.ReasonOutputExpired,
		"job %s %s, and its output has since expired or been deleted", job.GetId(), job.GetState().Word()).
		WithFix("use a new idempotency key to run it again, and raise spec.keep or --result-ttl to keep outputs longer")
}

// retention fills in the dispatcher's defaults for what a function's limits leave open.
func (s *Service) retention(limits pool.Limits) store.Retention {
	failed := cmp.Or(limits.KeepFailed, max(s.cfg.ResultTTL, defaultKeepFailed))
	return store.Retention{
		Succeeded: cmp.Or(limits.KeepSucceeded, s.cfg.ResultTTL), Failed: failed, FailedAtLeast: min(failed, s.cfg.ResultTTL),
		MaxBytes: s.maxBytes.Load(),
	}
}

// retentionOf follows the function as it is defined now. A superseded pool has the limits that it was made with, and a
// submission with those would undo a change of spec.keep.
func (s *Service) retentionOf(p *pool.Pool) store.Retention {
	if entry := s.cfg.Resolver.Definition(s.cfg.Catalog.Current(), p.Spec.Function); entry != nil {
		return s.retention(entry.Limits())
	}
	return s.retention(p.Limits)
}

// updateMaxBytes works out the space of each function, and reports whether that has changed.
func (s *Service) updateMaxBytes(ctx context.Context) bool {
	limit := s.cfg.MaxPoolBytes
	if limit == 0 {
		limit = min(defaultMaxBytes, cmp.Or(s.cfg.RedisHealth(ctx).MaxMemory/redisShares, defaultMaxBytes))
	}
	return s.maxBytes.Swap(limit) != limit
}

// followRetention applies the retention settings to the jobs that are stored: at the start, and after each change of the catalog or
// of Redis's maxmemory. It returns a function that ends that.
func (s *Service) followRetention(ctx context.Context) (stop func()) {
	s.updateMaxBytes(ctx)
	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	following.Go(func() {
		var applied map[string]poolRetention
		for ticks := time.Tick(maxMemoryEvery); sleep.For(ctx, retainPause); {
			functions := s.cfg.Catalog.Current()
			done, err := s.retainStored(ctx, functions, applied)
			if err != nil {
				s.cfg.Log.Debug("cannot apply the retention settings yet", "error", err)
				continue
			}
			applied = done
			s.awaitRetentionChange(ctx, functions, ticks)
		}
	})
	return func() {
		cancel()
		following.Wait()
	}
}

func (s *Service) awaitRetentionChange(ctx context.Context, functions *catalog.Snapshot, ticks <-chan time.Time) {
	for {
		select {
		case <-ticks:
			if s.updateMaxBytes(ctx) {
				return
			}
		case <-functions.Outdated():
			return
		case <-ctx.Done():
			return
		}
	}
}

// poolRetention is what a pool was given. The definition's revision tells a setting that was changed and changed back, as a
// submission may have brought the other one meanwhile.
type poolRetention struct {
	store.Retention
	revision int64
}

// retainStored gives each pool its function's retention, unless applied says that it has that. It returns what all have now, by id.
func (s *Service) retainStored(
	ctx context.Context, functions *catalog.Snapshot, applied map[string]poolRetention,
) (map[string]poolRetention, error) {
	all, err := s.cfg.Store.Pools(ctx, "")
	if err != nil {
		return nil, err
	}
	byFunction := map[string][]store.PoolEntry{}
	for _, e := range all {
		if !pool.IsBuild(e.Function) && !pool.IsGeneric(e.Function) {
			byFunction[e.Function] = append(byFunction[e.Function], e)
		}
	}
	wanted, outdated := map[string]poolRetention{}, map[store.Retention][]store.PoolEntry{}
	for function, pools := range byFunction {
		var want poolRetention
		if entry := s.cfg.Resolver.Definition(functions, function); entry != nil {
			want = poolRetention{s.retention(entry.Limits()), entry.Revision}
		} else if last, known := applied[pools[0].ID]; known {
			want = last // a deleted function's jobs keep their times
			want.MaxBytes = s.maxBytes.Load()
		} else if want, err = s.retentionOfDeleted(ctx, pools); err != nil {
			return nil, err
		}
		for _, e := range pools {
			if wanted[e.ID] = want; applied[e.ID] != want {
				outdated[want.Retention] = append(outdated[want.Retention], e)
			}
		}
	}
	for retention, pools := range outdated {
		if err := s.cfg.Store.Retain(ctx, pools, retention); err != nil {
			return nil, err
		}
	}
	return wanted, nil
}

// retentionOfDeleted follows the newest spec.keep that the pools of a deleted function have stored.
func (s *Service) retentionOfDeleted(ctx context.Context, pools []store.PoolEntry) (poolRetention, error) {
	newest := &pool.Pool{}
	for _, e := range pools {
		switch p, err := s.cfg.Store.Pool(ctx, e.ID); {
		case errors.Is(err, store.ErrNotFound): // it has retired meanwhile
		case err != nil:
			return poolRetention{}, err
		case p.Revision >= newest.Revision:
			newest = p
		}
	}
	return poolRetention{s.retention(newest.Limits), newest.Revision}, nil
}
