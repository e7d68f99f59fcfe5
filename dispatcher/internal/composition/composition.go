// Package composition serves the protocol of Crossplane's composition functions, by running each call as a synchronous
// job. Crossplane's messages name no function, so it takes the name from the port, the metadata or the host.
// It passes the messages on as bytes, and does not decode them.
package composition

import (
	"cmp"
	"context"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
	"github.com/fnfleet/fnfleet/internal/server/guard"
)

// functionKey is the metadata that names a function, or an image.
const functionKey = "fnfleet-function"

// Facade is FunctionRunnerService on one port.
type Facade struct {
	Service *jobs.Service
	Catalog *catalog.Catalog
	// Function, if it is set, gets every call on the port.
	Function string
}

// Register adds every version of the service to server.
func (f Facade) Register(server grpc.ServiceRegistrar) {
	for _, service := range crossplane.Services {
		info := &grpc.UnaryServerInfo{FullMethod: "/" + service + "/" + crossplane.Method}
		handle := func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			request := crossplane.Raw(nil)
			if err := decode(request); err != nil {
				return nil, err
			}
			return intercept(ctx, request, info, func(ctx context.Context, _ any) (any, error) { return f.run(ctx, crossplane.Bytes(request)) })
		}
		methods := []grpc.MethodDesc{{MethodName: crossplane.Method, Handler: handle}}
		server.RegisterService(&grpc.ServiceDesc{ServiceName: service, Methods: methods}, nil)
	}
}

func (f Facade) run(ctx context.Context, request []byte) (*emptypb.Empty, error) {
	name, err := f.functionOf(ctx)
	if err != nil {
		return nil, err
	}
	hints := jobs.Hints{Protocol: v1alpha1.ProtocolCrossplane, OnlyOutput: true}
	run, err := f.Service.RunWith(ctx, &fnfleetv1.JobSpec{Function: name, Input: request}, hints)
	if status.Code(err) == codes.NotFound && f.Function != "" {
		cause := problem.From(err)
		return nil, problem.Errorf(problem.NotFound, "--crossplane-listen gives this port to %q, so correct that name, or else: %w",
			f.Function, cause.Cause).WithFix("%s", cause.Fix)
	} else if err != nil {
		return nil, err
	}
	if err := failure(run.GetJob()); err != nil {
		return nil, err
	}
	return crossplane.Raw(run.GetOutput()), nil
}

// functionOf returns the name of the function that a call is for.
func (f Facade) functionOf(ctx context.Context) (string, error) {
	if f.Function != "" {
		return f.Function, nil
	}
	if names := metadata.ValueFromIncomingContext(ctx, functionKey); len(names) > 0 {
		return names[0], nil
	}
	authority := strings.Join(metadata.ValueFromIncomingContext(ctx, ":authority"), "")
	if host, _, err := net.SplitHostPort(authority); err == nil {
		authority = host
	}
	hosts := []string{guard.ServerName(ctx), authority}
	if name := byHost(f.Catalog.Current(), hosts); name != "" {
		return name, nil
	}
	// The function may have been defined a moment ago.
	latest, err := f.Catalog.Refresh(ctx)
	if err != nil {
		return "", problem.Errorf(problem.Unavailable, "%v", err).WithFix("check Redis, then try again")
	}
	if name := byHost(latest, hosts); name != "" {
		return name, nil
	}
	return "", problem.Errorf(problem.NotFound, "the host %.253q begins with no function's name", cmp.Or(hosts...)).
		WithFix("define that function, or name one in the host, in the metadata %s, or with --crossplane-listen FUNCTION=ADDR; "+
			"if Crossplane has installed it, see its revision's condition RuntimeHealthy", functionKey)
}

// byHost returns the longest function name that a host begins with. Names may contain dots.
func byHost(functions *catalog.Snapshot, hosts []string) string {
	for _, host := range hosts {
		for name := strings.ToLower(host); name != ""; name = name[:max(0, strings.LastIndex(name, "."))] {
			if functions.ByName(name) != nil {
				return name
			}
		}
	}
	return ""
}

// failure is nil if the function gave a response. A fatal result fails the job, but is for Crossplane to read.
func failure(job *fnfleetv1.Job) error {
	cause := job.GetError()
	switch {
	case cause == nil || cause.GetReason() == fnfleetv1.ReasonFunctionFailed && job.GetExitCode() == 0:
		return nil
	case cause.GetReason() == fnfleetv1.ReasonFunctionFailed:
		// A status travels in a header, and gRPC libraries in other languages refuse those over 8 KiB.
		return status.Errorf(codes.Code(job.GetExitCode()), "%.2000s", job.GetLog()) //nolint:gosec // it was a code
	}
	return problem.OfJob(job)
}
