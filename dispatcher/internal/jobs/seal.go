package jobs

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/seal"
)

// beginSealing has every job sealed from the moment that every worker has keys, so that a running fleet can be
// given them, or upgraded, in any order. It returns a function that ends the wait for that.
func (s *Service) beginSealing(ctx context.Context) (stop func()) {
	ready := func() bool {
		keyless, err := s.cfg.Store.KeylessWorkers(ctx)
		s.sealsAll.Store(err == nil && keyless == 0)
		return s.sealsAll.Load()
	}
	if !s.cfg.Store.Keys().Shared() {
		s.cfg.Log.Warn("inputs and results are stored unsealed, except Crossplane's; give dispatchers and workers --seal-keys")
		return func() {}
	}
	if ready() {
		return func() {}
	}

	s.cfg.Log.Warn("inputs and results are stored unsealed, except Crossplane's, until every worker has --seal-keys")
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ticks := time.Tick(retryPause); !ready(); {
			select {
			case <-ticks:
			case <-ctx.Done():
				return
			}
		}
		s.cfg.Log.Info("every job is sealed from now on")
	}()
	return func() {
		cancel()
		<-done
	}
}

// keyFor returns the key of a new job, or nil. Crossplane's messages hold credentials, and are never stored unsealed.
func (s *Service) keyFor(protocol v1alpha1.Protocol) (key *seal.Key, err error) {
	switch keys := s.cfg.Store.Keys(); {
	case s.sealsAll.Load():
		key, err = keys.Current()
	case protocol == v1alpha1.ProtocolCrossplane:
		key, err = keys.Interim()
	}
	if err != nil {
		return nil, refuse(codes.FailedPrecondition, fnfleetv1.ReasonSealed,
			fmt.Sprintf("there is no key to seal this call with: %v; give dispatchers and workers --seal-keys", err))
	}
	return key, nil
}
