package jobs

import (
	"context"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/callback"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// startCallbacks sends callbacks until stop is called. That outlasts the drain, during which jobs still end.
func (s *Service) startCallbacks(ctx context.Context) (stop func()) {
	s.callbacks = callback.NewSender(callback.Config{
		Store: s.cfg.Store, Allow: s.cfg.AllowCallbacks, MaxBytes: s.maxBytes.Load, Metrics: s.cfg.Meter, Log: s.cfg.Log,
	})
	return s.callbacks.Start(context.WithoutCancel(ctx))
}

// GetCallbackSecret implements [fnfleetv1.JobsServer].
func (s *Service) GetCallbackSecret(ctx context.Context, req *fnfleetv1.GetCallbackSecretRequest) (*fnfleetv1.GetCallbackSecretResponse, error) {
	if err := mayChange(ctx); err != nil {
		return nil, err
	}
	if s.lacksKeys.Load() {
		return nil, ErrSealedFleet
	}
	caller := access.From(ctx)
	if req.GetSchedules() {
		if !caller.Admin || caller.Functions != nil {
			return nil, problem.Errorf(problem.PermissionDenied, "the secret of scheduled jobs is that of every function, and caller %q does not administer all", caller.Name).
				WithFix("ask one who does")
		}
		caller = access.Anyone
	}
	secret, err := s.callbacks.Secret(ctx, caller.Name)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	return &fnfleetv1.GetCallbackSecretResponse{Secret: secret}, nil
}
