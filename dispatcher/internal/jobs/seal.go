package jobs

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

// sealCheckEvery is how often a dispatcher with keys renews the fleet's mark, which an emptied Redis has lost, and one
// without keys looks for it.
const sealCheckEvery = time.Second

// ErrSealedFleet keeps a dispatcher that has no keys from storing plaintext in a fleet that seals.
var ErrSealedFleet = problem.Errorf(problem.DispatcherLacksKeys, "this fleet seals its jobs, and this dispatcher has no keys to do so").
	WithFix("give it the fleet's --seal-keys")

// joinSealing marks the fleet as sealed if this dispatcher has keys. If it has none, it fails in a sealed fleet, and
// refuses jobs once the fleet becomes one. It returns a function that ends the checks.
func (s *Service) joinSealing(ctx context.Context) (stop func(), err error) {
	check := s.cfg.Store.MarkSealed
	if !s.cfg.Store.Keys().Shared() {
		check = func(ctx context.Context) error {
			sealed, err := s.cfg.Store.IsSealed(ctx)
			if err == nil && !s.lacksKeys.Swap(sealed) && sealed {
				s.cfg.Log.Error("new jobs are refused", "error", ErrSealedFleet)
			}
			return err
		}
	}
	if _, err := redisconn.Await(ctx, func(ctx context.Context) (any, error) { return nil, s.firstSealCheck(ctx) }); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(ctx)
	var checking sync.WaitGroup
	checking.Go(func() {
		for sleep.For(ctx, sealCheckEvery) {
			_ = check(ctx) // while Redis is away, no job is stored either
		}
	})
	return func() {
		cancel()
		checking.Wait()
	}, nil
}

// firstSealCheck also takes workers with keys as a sign of a sealed fleet, as its only dispatcher may be the one that lacks them.
func (s *Service) firstSealCheck(ctx context.Context) error {
	if s.cfg.Store.Keys().Shared() {
		if err := s.cfg.Store.MarkSealed(ctx); !redis.IsOOMError(err) { // a later check sets the mark, once Redis is no longer full
			return err
		}
		return nil
	}
	sealed, noMark := s.cfg.Store.IsSealed(ctx)
	keyed, _, noCount := s.cfg.Store.WorkersByKeys(ctx)
	if sealed || keyed > 0 {
		return ErrSealedFleet
	}
	if err := errors.Join(noMark, noCount); err != nil {
		return err
	}
	s.cfg.Log.Warn("inputs and results are stored unsealed, except Crossplane's; give dispatchers and workers --seal-keys")
	return nil
}

// workersLackingKey counts those that have no keys, or not the one that this dispatcher seals with.
func (s *Service) workersLackingKey(ctx context.Context) (int64, error) {
	key, err := s.cfg.Store.Keys().Current()
	if err != nil {
		return 0, err
	}
	_, keyless, noCount := s.cfg.Store.WorkersByKeys(ctx)
	_, withOthers, noList := s.cfg.Members.WorkersWithKey(ctx, key.ID())
	return keyless + withOthers, errors.Join(noCount, noList)
}

// keyFor returns the key of a new job, or nil. Crossplane's messages hold credentials, and are never stored unsealed.
func (s *Service) keyFor(protocol v1alpha1.Protocol) (key *seal.Key, err error) {
	if s.lacksKeys.Load() {
		return nil, ErrSealedFleet
	}
	if keys := s.cfg.Store.Keys(); keys.Shared() || protocol == v1alpha1.ProtocolCrossplane {
		key, err = keys.Current()
	}
	if err != nil {
		return nil, problem.Errorf(fnfleetv1.ReasonSealed, "there is no key to seal this call with: %v", err).
			WithFix("give dispatchers and workers --seal-keys")
	}
	return key, nil
}
