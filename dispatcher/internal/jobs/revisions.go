package jobs

import (
	"cmp"
	"context"
	"strings"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/rollout"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

func (s *Service) rollouts() rollout.Manager {
	return rollout.Manager{Store: s.cfg.Store, Resolver: s.cfg.Resolver, Log: s.cfg.Log}
}

// ListRevisions implements [fnfleetv1.JobsServer]. A caller sees as much of a change as of a manifest.
func (s *Service) ListRevisions(ctx context.Context, req *fnfleetv1.ListRevisionsRequest) (*fnfleetv1.ListRevisionsResponse, error) {
	if err := cmp.Or(mayWatchFleet(ctx), mayUse(ctx, req.GetFunction())); err != nil {
		return nil, err
	}
	hidesSpec, hidesVariables := !access.From(ctx).Admin, s.lacksDevToken(ctx)
	resp, err := s.rollouts().List(ctx, req.GetFunction(), func(field string) bool {
		return hidesSpec && strings.HasPrefix(field, "spec.") || hidesVariables && strings.Contains(field, ".env[")
	})
	if err != nil {
		return nil, storeError(ctx, err)
	}
	return resp, nil
}

// Rollback implements [fnfleetv1.JobsServer].
func (s *Service) Rollback(ctx context.Context, req *fnfleetv1.RollbackRequest) (*fnfleetv1.RollbackResponse, error) {
	if err := cmp.Or(s.mayChangeCatalog(ctx), mayUse(ctx, req.GetFunction())); err != nil {
		return nil, err
	}
	resp, err := s.rollouts().Rollback(ctx, req.GetFunction(), req.GetRevision(), access.From(ctx).Name)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	return resp, nil
}

// Promote implements [fnfleetv1.JobsServer].
func (s *Service) Promote(ctx context.Context, req *fnfleetv1.PromoteRequest) (*fnfleetv1.PromoteResponse, error) {
	if err := cmp.Or(s.mayChangeCatalog(ctx), mayUse(ctx, req.GetFunction())); err != nil {
		return nil, err
	}
	release, err := s.rollouts().Promote(ctx, req.GetFunction(), access.From(ctx).Name)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	return &fnfleetv1.PromoteResponse{Release: release}, nil
}

// noteAuthor has a definition name the caller that sent it, whatever it said itself.
func noteAuthor(ctx context.Context, f *v1alpha1.Function) {
	delete(f.Annotations, catalog.AnnotationAppliedBy)
	if caller := access.From(ctx).Name; caller != "" {
		if f.Annotations == nil {
			f.Annotations = map[string]string{}
		}
		f.Annotations[catalog.AnnotationAppliedBy] = caller
	}
}

// recordApplied makes a revision of a definition that a caller has applied. That ends a rollback, even if the definition is
// the same. An image or code that is not known yet gets its revision when it is.
func (s *Service) recordApplied(ctx context.Context, e *catalog.Entry) (_ *catalog.Entry, err error) {
	if !e.HasRevisions() {
		return e, nil
	}
	if e.Routing.Hold != nil {
		if e, err = s.rollouts().Redeploy(ctx, e.Function.Name); err != nil {
			return nil, err
		}
	}
	waiting, cancel := context.WithTimeout(ctx, describeWait)
	defer cancel()
	_, _ = s.cfg.Resolver.Pool(waiting, e) // waits for the registry; the function's listing shows a failure
	return s.cfg.Resolver.Record(ctx, e)
}
