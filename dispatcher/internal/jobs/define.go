package jobs

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/artifact"
	"github.com/fnfleet/fnfleet/internal/code/source"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

const (
	maxManifest  = 1 << 20
	maxFunctions = 10_000
)

// annotationApplied holds the time of an apply, so that applying an unchanged definition retries a failed build.
const annotationApplied = "fnfleet.dev/applied-at"

// ApplyFunction implements [fnfleetv1.JobsServer].
func (s *Service) ApplyFunction(ctx context.Context, req *fnfleetv1.ApplyFunctionRequest) (*fnfleetv1.ApplyFunctionResponse, error) {
	if err := s.mayChangeCatalog(ctx); err != nil {
		return nil, err
	}
	if n := len(req.GetManifest()); n > maxManifest {
		return nil, problem.Errorf(problem.ResourceExhausted, "the definition is %d bytes", n).WithFix("keep it to %d", maxManifest)
	}
	objects, err := s.cfg.Formats.Parse([]byte(req.GetManifest()))
	switch {
	case err != nil:
		return nil, problem.Wrap(problem.InvalidArgument, err)
	case len(objects) != 1:
		return nil, problem.Errorf(problem.InvalidArgument, "the manifest holds %d functions", len(objects)).WithFix("send one at a time")
	}
	snapshot, err := s.cfg.Catalog.Refresh(ctx)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	functions := objects[0].Functions
	// An object may have stood for more functions before this edit.
	stale := functionsOfObject(snapshot, definition.OriginOf(functions[0]))
	for _, f := range functions {
		if err := cmp.Or(mayDefine(ctx, f), s.checkDefinition(snapshot, f)); err != nil {
			return nil, err
		}
		noteAuthor(ctx, f)
		if known := snapshot.ByName(f.Name); known != nil {
			_, _ = s.cfg.Resolver.Record(ctx, known) // so that there is a way back to it; if Redis is away, the write below says so
		}
		stale = slices.DeleteFunc(stale, func(name string) bool { return name == f.Name })
	}
	if err := mayAdminister(ctx, stale...); err != nil {
		return nil, err
	}
	if snapshot, err = s.cfg.Catalog.Put(ctx, functions, stale...); err != nil {
		return nil, catalogError(ctx, err, "edit that file or resource")
	}
	entry := snapshot.ByName(functions[0].Name)
	if entry == nil {
		return nil, problem.Errorf(problem.Aborted, "function %q was deleted as it was applied", functions[0].Name)
	}
	if entry, err = s.recordApplied(ctx, entry); err != nil {
		return nil, storeError(ctx, err)
	}
	described, err := s.describe(ctx, entry)
	if err == nil {
		described, err = s.addLoad(ctx, described, func(name string) bool { return name == entry.Function.Name })
	}
	if err != nil {
		return nil, err
	}
	return &fnfleetv1.ApplyFunctionResponse{Function: described[0], Notes: objects[0].Notes}, nil
}

func (s *Service) checkDefinition(snapshot *catalog.Snapshot, f *v1alpha1.Function) error {
	switch known, origin := snapshot.ByName(f.Name), definition.OriginOf(f); {
	case f.Spec.RunsOnWorker() && !s.cfg.AllowCommands:
		return problem.Errorf(problem.PermissionDenied, "function %q would run a command on the workers", f.Name).
			WithFix("define it with --config, or start the dispatcher with --allow-commands")
	case known == nil && snapshot.Len() >= maxFunctions:
		return problem.Errorf(problem.ResourceExhausted, "the catalog has its limit of %d functions", maxFunctions).WithFix("delete one")
	case known != nil && origin != "" && origin != definition.OriginOf(known.Function):
		return problem.Errorf(problem.FailedPrecondition, "%s", definition.Conflict(f, "by "+known.Definer()).Error())
	}
	if err := snapshot.CheckSteps(f); err != nil {
		return problem.Errorf(problem.InvalidArgument, "function %q: %v", f.Name, err)
	}
	return s.admitSource(f)
}

// functionsOfObject names the functions that stand for a foreign object, given as KIND/NAME or as NAME.
func functionsOfObject(snapshot *catalog.Snapshot, object string) (names []string) {
	for _, entry := range snapshot.Entries() {
		if origin := definition.OriginOf(entry.Function); origin != "" && (strings.EqualFold(origin, object) || path.Base(origin) == object) {
			names = append(names, entry.Function.Name)
		}
	}
	return names
}

// toDelete returns the function that was defined under a name, or else those of the foreign object that has it.
func toDelete(snapshot *catalog.Snapshot, name string) ([]string, error) {
	entry := snapshot.ByName(name)
	if entry != nil && entry.Source != catalog.SourceBuiltin && definition.OriginOf(entry.Function) == "" {
		return []string{name}, nil
	}
	switch parts := functionsOfObject(snapshot, name); {
	case len(parts) > 0:
		return parts, nil
	case entry == nil:
		return nil, noFunction(name)
	case entry.Source == catalog.SourceBuiltin:
		return nil, problem.Errorf(problem.FailedPrecondition, "function %q is built in", name).
			WithFix("it cannot be deleted, but a definition of that name replaces it")
	default:
		return nil, problem.Errorf(problem.FailedPrecondition, "function %q is a part of %s", name, definition.OriginOf(entry.Function)).
			WithFix("delete that")
	}
}

// DeleteFunction implements [fnfleetv1.JobsServer].
func (s *Service) DeleteFunction(ctx context.Context, req *fnfleetv1.DeleteFunctionRequest) (*fnfleetv1.DeleteFunctionResponse, error) {
	if err := s.mayChangeCatalog(ctx); err != nil {
		return nil, err
	}
	snapshot, err := s.cfg.Catalog.Refresh(ctx)
	if err != nil {
		return nil, storeError(ctx, err)
	}
	names, err := toDelete(snapshot, req.GetName())
	if err = cmp.Or(err, mayAdminister(ctx, names...)); err != nil {
		return nil, err
	}
	if err := s.cfg.Catalog.Delete(ctx, req.GetForce(), names...); err != nil {
		return nil, catalogError(ctx, err, "remove it there, or use --force if no role loads it any longer")
	}
	return &fnfleetv1.DeleteFunctionResponse{}, nil
}

func catalogError(ctx context.Context, err error, fix string) error {
	if owned, ok := errors.AsType[*catalog.OwnedError](err); ok {
		return problem.Errorf(problem.FailedPrecondition, "%v", owned).WithFix("%s", fix)
	}
	return storeError(ctx, err)
}

func noFunction(name string) error {
	return problem.Errorf(problem.NotFound, "no function is named %.80q", name).WithFix("see fnfleet functions")
}

// UploadSource implements [fnfleetv1.JobsServer].
func (s *Service) UploadSource(ctx context.Context, req *fnfleetv1.UploadSourceRequest) (*fnfleetv1.UploadSourceResponse, error) {
	if err := s.mayChangeCatalog(ctx); err != nil {
		return nil, err
	}
	if size := int64(len(req.GetArchive())); size > s.cfg.MaxPayload {
		return nil, problem.Errorf(fnfleetv1.ReasonInputTooLarge, "%s", "the source is "+bytesText(size)+", over the limit of "+bytesText(s.cfg.MaxPayload)+"; leave files out, or raise --max-payload or --max-message")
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
		return nil, storeError(ctx, err)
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
		return nil, storeError(ctx, err)
	}
	return &fnfleetv1.GetBuildResponse{Build: entry.Progress(), Log: log}, nil
}

// admitSource checks the source of a definition that a caller has sent, and annotates the definition with the time.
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
