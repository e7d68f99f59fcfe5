package jobs

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/catalog"
	"github.com/fnfleet/fnfleet/internal/definition"
)

const (
	maxManifest  = 256 << 10
	maxFunctions = 10_000
)

// ListFunctions implements [fnfleetv1.JobsServer].
func (s *Service) ListFunctions(ctx context.Context, _ *fnfleetv1.ListFunctionsRequest) (*fnfleetv1.ListFunctionsResponse, error) {
	snapshot, err := s.cfg.Catalog.Refresh(ctx)
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	functions, err := s.describe(ctx, snapshot.Entries()...)
	if err != nil {
		return nil, err
	}
	images, err := s.describeImages(ctx)
	if err != nil {
		return nil, err
	}
	workers, err := s.cfg.Store.Workers(ctx)
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	return &fnfleetv1.ListFunctionsResponse{Functions: append(functions, images...), Workers: workers}, nil
}

// ApplyFunction implements [fnfleetv1.JobsServer].
func (s *Service) ApplyFunction(ctx context.Context, req *fnfleetv1.ApplyFunctionRequest) (*fnfleetv1.ApplyFunctionResponse, error) {
	if n := len(req.GetManifest()); n > maxManifest {
		return nil, status.Errorf(codes.ResourceExhausted, "the definition is %d bytes; keep it to %d", n, maxManifest)
	}
	parsed, err := definition.Parse([]byte(req.GetManifest()))
	switch {
	case err != nil:
		return nil, status.Error(codes.InvalidArgument, err.Error())
	case len(parsed) != 1:
		return nil, status.Errorf(codes.InvalidArgument, "the manifest holds %d functions; send one at a time", len(parsed))
	case parsed[0].Spec.RunsOnWorker() && !s.cfg.AllowCommands:
		return nil, status.Errorf(codes.PermissionDenied,
			"function %q would run a command on the workers; define it with --config, or start the dispatcher with --allow-commands", parsed[0].Name)
	}
	f := parsed[0]

	snapshot, err := s.cfg.Catalog.Refresh(ctx)
	if err == nil && snapshot.ByName(f.Name) == nil && snapshot.Len() >= maxFunctions {
		return nil, status.Errorf(codes.ResourceExhausted, "the catalog has its limit of %d functions; delete one", maxFunctions)
	}
	if err == nil {
		snapshot, err = s.cfg.Catalog.Put(ctx, f)
	}
	if err != nil {
		return nil, catalogError(ctx, err, "edit that file or resource")
	}
	entry := snapshot.ByName(f.Name)
	if entry == nil {
		return nil, status.Errorf(codes.Aborted, "function %q was deleted as it was applied", f.Name)
	}
	described, err := s.describe(ctx, entry)
	if err != nil {
		return nil, err
	}
	return &fnfleetv1.ApplyFunctionResponse{Function: described[0]}, nil
}

// DeleteFunction implements [fnfleetv1.JobsServer].
func (s *Service) DeleteFunction(ctx context.Context, req *fnfleetv1.DeleteFunctionRequest) (*fnfleetv1.DeleteFunctionResponse, error) {
	snapshot, err := s.cfg.Catalog.Refresh(ctx)
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	switch entry := snapshot.ByName(req.GetName()); {
	case entry == nil:
		return nil, status.Errorf(codes.NotFound, "no function is named %.80q; see fnfleet functions", req.GetName())
	case entry.Source == catalog.SourceBuiltin:
		return nil, status.Errorf(codes.FailedPrecondition, "function %q is built in; it cannot be deleted, but a definition of that name replaces it", req.GetName())
	}
	if err := s.cfg.Catalog.Delete(ctx, req.GetName(), req.GetForce()); err != nil {
		return nil, catalogError(ctx, err, "remove it from that file or cluster, or use --force if no role loads it any longer")
	}
	return &fnfleetv1.DeleteFunctionResponse{}, nil
}

func catalogError(ctx context.Context, err error, fix string) error {
	if owned, ok := errors.AsType[*catalog.OwnedError](err); ok {
		return status.Errorf(codes.FailedPrecondition, "%v; %s", owned, fix)
	}
	return unavailable(ctx, err)
}
