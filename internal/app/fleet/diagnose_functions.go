package fleet

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/app/doctor"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
)

// checksAtOnce keeps a registry that does not answer from costing its timeout for each of its images in turn.
const checksAtOnce = 16

// checkEach returns what check says of each name, in order.
func checkEach(ctx context.Context, names []string, check func(ctx context.Context, name string) error) []error {
	faults := make([]error, len(names))
	var group errgroup.Group
	group.SetLimit(checksAtOnce)
	for i, name := range names {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, checkTimeout)
			defer cancel()
			faults[i] = check(ctx, name)
			return nil
		})
	}
	_ = group.Wait() // none fails
	return faults
}

func (e examination) checkFunctions(ctx context.Context, functions map[string]*catalog.Entry) {
	endpoints := remote.NewEndpoints(e.meter)
	defer endpoints.Close()
	maps.DeleteFunc(functions, func(_ string, entry *catalog.Entry) bool { return entry.Source == catalog.SourceBuiltin })
	names, well := slices.Sorted(maps.Keys(functions)), 0
	for i, fault := range checkEach(ctx, names, func(ctx context.Context, name string) error { return e.checkFunction(ctx, functions[name], endpoints) }) {
		switch {
		case fault == nil:
			well++
		case resolve.Cause(fault) != nil && e.resolver.Backend != nil:
			e.Add("registries", doctor.Failure, "%s: %v", names[i], fault)
		default:
			e.Add("functions", doctor.Failure, "%s: %v", names[i], fault)
		}
	}
	if well > 0 {
		e.Add("functions", doctor.OK, "%d of the %d defined functions have what they need here: their image, command or endpoint", well, len(names))
	}
}

// checkFunction leaves images to the roles that look them up, and commands and endpoints to workers.
func (e examination) checkFunction(ctx context.Context, entry *catalog.Entry, endpoints *remote.Endpoints) (err error) {
	spec := &entry.Function.Spec
	switch {
	case !e.Roles.resolves():
	case spec.Source != nil:
		err = e.resolver.CanRun(ctx, entry)
	case !spec.IsProfile():
		_, err = e.resolver.Pool(ctx, entry)
	case spec.Pods.WarmUp != "" && e.resolver.Backend != nil:
		_, err = e.resolver.Pool(ctx, entry.WarmUp())
	}
	switch own := runtimes.Of(spec.Runtime); {
	case err != nil || !e.Roles.Worker:
		return err
	case own != nil && !e.resolver.Containers:
		return findCommand(pool.Spec{Command: own.Command})
	case entry.Pool == nil || spec.Builtin != "":
		return nil
	case spec.Endpoint != "":
		return endpoints.Probe(ctx, entry.Pool)
	}
	return findCommand(entry.Pool.Spec)
}

func findCommand(spec pool.Spec) error {
	load := &agentpb.LoadRequest{Command: spec.Command, CommandRoot: spec.CommandRoot, Env: spec.Env, WorkingDir: spec.WorkingDir}
	return agent.CheckCommand(load, []string{"PATH=" + os.Getenv("PATH")})
}

func (e examination) checkImages(ctx context.Context, images []string) {
	if e.resolver.Backend == nil {
		if len(images) > 0 {
			e.Add("registries", doctor.Failure, "these settings look no images up; add --backend docker or kubernetes, and check a dispatcher or a scheduler")
		}
		return
	}
	for i, fault := range checkEach(ctx, images, func(ctx context.Context, name string) error {
		_, err := e.resolver.Pool(ctx, e.resolver.Image(e.catalog.Current(), name, v1alpha1.ProtocolStdio))
		return err
	}) {
		e.Judge("registries", fault, "the image %s is there, and can run", images[i])
	}
}

func (e examination) checkArtifacts(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if err := e.openArtifacts(); err != nil {
		e.Add("registries", doctor.Failure, "%v", err)
		return
	}
	switch repository, dir, err := e.artifacts.Check(ctx); {
	case err != nil:
		e.Judge("registries", fmt.Errorf("functions' code cannot be stored: %w", err), "")
	case repository != "":
		e.Add("registries", doctor.OK, "functions' code can be pushed to %s", repository)
	case dir != "" && (e.Source.Dir != "" || e.Redis != nil):
		e.Judge("permissions", doctor.Writable(dir, "--artifact-dir"), "functions' code can be stored in %s", dir)
	}
}
