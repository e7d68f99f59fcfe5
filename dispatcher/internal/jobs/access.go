package jobs

import (
	"context"
	"strings"

	"google.golang.org/protobuf/proto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/devtoken"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// mayUse refuses a caller whose functions do not include this one.
func mayUse(ctx context.Context, function string) error {
	if c := access.From(ctx); !c.MayUse(function) {
		return problem.Errorf(problem.PermissionDenied, "caller %q may not use %.200q, only %s", c.Name, function, strings.Join(c.Functions, ", ")).
			WithFix("add it to that caller's functions in --access")
	}
	return nil
}

// mayAdminister refuses a caller that lacks the role, or any of the functions.
func mayAdminister(ctx context.Context, functions ...string) error {
	if c := access.From(ctx); !c.Admin {
		return problem.Errorf(problem.PermissionDenied, "caller %q has the role %s, and this needs administer", c.Name, c.Role()).
			WithFix("change that in --access, or be another caller")
	}
	for _, function := range functions {
		if err := mayUse(ctx, function); err != nil {
			return err
		}
	}
	return nil
}

// mayChange refuses a caller with the role read. Every call that runs or changes a job begins with it.
func mayChange(ctx context.Context) error {
	if c := access.From(ctx); c.ReadOnly {
		return problem.Errorf(problem.PermissionDenied, "caller %q has the role read, and can run or change nothing", c.Name).
			WithFix("give it the role call or administer in --access, or be another caller")
	}
	return nil
}

// mayReadData refuses a caller with the role read, as a job's input, output and log may hold credentials or personal data.
func mayReadData(ctx context.Context) error {
	if c := access.From(ctx); c.ReadOnly {
		return problem.Errorf(problem.PermissionDenied, "caller %q has the role read, which sees no input, output or log", c.Name).
			WithFix("be the job's owner or an administrator, or see the job's state and cause with fnfleet describe")
	}
	return nil
}

// mayWatchFleet refuses a caller that may not know of pods and of the fleet's processes.
func mayWatchFleet(ctx context.Context) error {
	if c := access.From(ctx); !c.SeesAll() {
		return problem.Errorf(problem.PermissionDenied, "caller %q has the role call, and this needs read or administer", c.Name).
			WithFix("change that in --access, or be another caller")
	}
	return nil
}

// shown returns a job less what the caller may not read. Several calls may hold the same job, so that stays as it is.
func shown(ctx context.Context, job *fnfleetv1.Job) *fnfleetv1.Job {
	if !access.From(ctx).ReadOnly {
		return job
	}
	summary := proto.CloneOf(job)
	summary.Log, summary.Results, summary.Http = nil, nil, nil
	if summary.Progress != nil {
		summary.Progress.Message = "" // it is a line of the log
	}
	return summary
}

// lacksDevToken reports whether this is fnfleet dev and the call came without its token. It then asks the caller for it.
func (s *Service) lacksDevToken(ctx context.Context) bool {
	if s.cfg.DevToken == "" || devtoken.Shown(ctx, s.cfg.DevToken) {
		return false
	}
	devtoken.Ask(ctx)
	return true
}

// mayChangeCatalog is [mayAdminister] for a call that defines or deletes a function, or uploads code.
func (s *Service) mayChangeCatalog(ctx context.Context) error {
	if s.lacksDevToken(ctx) {
		return problem.Errorf(fnfleetv1.ReasonDevTokenNeeded, "only the user who started this fnfleet dev may define functions, as they run as that user").
			WithFix("call as that user with the same home folder, send the token in the file that its log names (--token-file), or start it with --access")
	}
	return mayAdminister(ctx)
}

// mayDefine refuses a caller that may not define f. One with only some functions may not use spec.matches, which would
// draw the calls of other functions to its own.
func mayDefine(ctx context.Context, f *v1alpha1.Function) error {
	if c := access.From(ctx); c.Functions != nil && len(f.Spec.Matches) > 0 {
		return problem.Errorf(problem.PermissionDenied, "caller %q has only some functions, so it may not define one that stands in for images", c.Name).
			WithSpecFix("remove spec.matches")
	}
	functions := []string{f.Name}
	for _, step := range f.Spec.Steps { // whoever may call a pipeline can run these
		functions = append(functions, step.Function)
	}
	return mayAdminister(ctx, functions...)
}

// mayResolve refuses a name before any registry is asked about it. The pool that it leads to is checked again.
func (s *Service) mayResolve(ctx context.Context, job resolve.Job) error {
	if access.From(ctx).Functions == nil {
		return nil
	}
	if entry, err := s.cfg.Resolver.Function(ctx, job); err == nil {
		return mayUse(ctx, entry.Function.Name)
	}
	if ref, err := image.Parse(job.Name); err == nil && mayUse(ctx, s.cfg.Resolver.Names.Qualify(ref).String()) == nil {
		return nil
	}
	return mayUse(ctx, job.Name)
}

// read returns a job. One that the caller may not see is reported as not found.
func (s *Service) read(ctx context.Context, id string, wanted store.Detail, inbox string) (*store.Job, error) {
	job, err := s.cfg.Store.Get(ctx, id, wanted, inbox)
	if err == nil && !access.From(ctx).MaySee(job.GetOwner(), job.GetFunction()) {
		err = store.ErrNotFound
	}
	if err != nil {
		return nil, s.jobError(ctx, id, err)
	}
	return job, nil
}
