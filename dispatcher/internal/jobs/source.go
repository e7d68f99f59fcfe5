package jobs

import (
	"context"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/artifact"
	"github.com/fnfleet/fnfleet/internal/code/source"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

const (
	// releaseWait is how long a job with no deadline of its own waits to be admitted, while its function has no release yet.
	releaseWait = time.Minute
	// annotationApplied makes each definition with source a new one, so that applying it again tries again.
	annotationApplied = "fnfleet.dev/applied-at"
)

// UploadSource implements [fnfleetv1.JobsServer].
func (s *Service) UploadSource(ctx context.Context, req *fnfleetv1.UploadSourceRequest) (*fnfleetv1.UploadSourceResponse, error) {
	if err := s.mayChangeCatalog(ctx); err != nil {
		return nil, err
	}
	if size := int64(len(req.GetArchive())); size > s.cfg.MaxPayload {
		return nil, problem.Errorf(fnfleetv1.ReasonInputTooLarge, "%s", "the source is "+bytesText(size)+", over the limit of "+bytesText(s.cfg.MaxPayload)+"; leave files out, or raise --max-payload")
	}
	code, err := source.Repack("", req.GetArchive(), false, source.Options{})
	if err != nil {
		return nil, problem.Wrap(problem.UploadInvalid, err)
	}
	upload, err := s.cfg.Artifacts.Put(ctx, "", code)
	if err != nil {
		return nil, problem.Errorf(fnfleetv1.ReasonArtifactUnavailable, "%s", "cannot store the source: "+err.Error())
	}
	return &fnfleetv1.UploadSourceResponse{Upload: upload}, nil
}

// GetBuild implements [fnfleetv1.JobsServer].
func (s *Service) GetBuild(ctx context.Context, req *fnfleetv1.GetBuildRequest) (*fnfleetv1.GetBuildResponse, error) {
	if err := mayAdminister(ctx, req.GetName()); err != nil {
		return nil, err
	}
	functions, err := s.cfg.Catalog.Refresh(ctx)
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	entry := functions.ByName(req.GetName())
	switch {
	case entry == nil:
		return nil, noFunction(req.GetName())
	case entry.Function.Spec.Source == nil:
		return nil, problem.Errorf(problem.FailedPrecondition, "function %s has no source, so nothing builds it", req.GetName())
	}
	log, err := s.cfg.Catalog.BuildLog(ctx, req.GetName())
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	return &fnfleetv1.GetBuildResponse{Build: entry.Progress(), Log: log}, nil
}

// admitSource checks the source of a definition that a caller has sent, and stamps that.
func (s *Service) admitSource(f *v1alpha1.Function) error {
	switch from := f.Spec.Source; {
	case from == nil:
		return nil
	case from.Path != "":
		return problem.Errorf(problem.InvalidArgument, "function %q has spec.source.path, which the fleet cannot read", f.Name).
			WithFix("use fnfleet apply, which uploads it")
	case !s.cfg.Resolver.Containers && !s.cfg.AllowCommands:
		return problem.Errorf(problem.PermissionDenied, "function %q would run its source on the workers' machine", f.Name).
			WithFix("define it with --config, or start the dispatcher with --allow-commands")
	case from.Upload != "":
		if err := artifact.Check(from.Upload); err != nil {
			return problem.Errorf(problem.InvalidArgument, "function %q: spec.source.upload: %v", f.Name, err)
		}
	}
	if f.Annotations == nil {
		f.Annotations = map[string]string{}
	}
	f.Annotations[annotationApplied] = time.Now().UTC().Format(time.RFC3339Nano)
	return nil
}

// poolFor resolves a job. While its function's first release is on the way, it waits for that until the given time.
func (s *Service) poolFor(ctx context.Context, job resolve.Job, until time.Time) (*pool.Pool, error) {
	if err := s.mayResolve(ctx, job); err != nil {
		return nil, err
	}
	for {
		functions := s.cfg.Catalog.Current()
		p, err := s.cfg.Resolver.ForJob(ctx, job)
		if err == nil {
			return p, mayUse(ctx, p.Spec.Function)
		}
		reason := problem.ReasonOf(err)
		if reason.Public() == "" {
			return nil, err
		}
		// Another replica may have told the caller of a release, or a new definition, that this one has not heard of.
		if latest, _ := s.cfg.Catalog.Refresh(ctx); latest != nil && latest != functions {
			continue
		}
		if reason != fnfleetv1.ReasonBuilding {
			return nil, err
		}
		select {
		case <-functions.Outdated():
		case <-time.After(time.Until(until)):
			return nil, err
		case <-s.stopping:
			return nil, err
		case <-ctx.Done():
			return nil, err
		}
	}
}
