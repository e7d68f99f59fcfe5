package fleet

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/app/doctor"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
)

// checkTimeout bounds each check that asks a server.
const checkTimeout = 15 * time.Second

// examination is a process that plays no role. It works on a Redis of its own, so that it leaves nothing in the fleet's,
// and finds each image as the registry has it now, not as it is pinned.
type examination struct {
	*process
	*doctor.Report
}

// Diagnose checks all that the roles of o would need here, and that the fleet's functions and the images can run.
// It returns whether it could read the fleet's Redis.
func Diagnose(ctx context.Context, o *Options, images []string, report *doctor.Report) (reached bool, err error) {
	own := *o
	own.Redis, own.DataDir = nil, ""
	e := examination{newProcess(&own), report}
	defer e.exit()
	if err := e.connect(ctx); err != nil {
		return false, err
	}
	own.Redis = o.Redis

	if _, _, inSecret := SecretName(o.SealKeys); !inSecret && o.SealKeys != "" {
		report.CheckSecret("--seal-keys", o.SealKeys)
	}
	if _, _, inSecret := SecretName(o.TLS); !inSecret && o.TLS != "" {
		report.CheckSecret("--tls", filepath.Join(o.TLS, certs.KeyFile))
	}
	if _, _, inSecret := SecretName(o.Access); !inSecret && o.Access != "" {
		callers, _ := OpenAccessFile(o.Access) // the settings are valid
		for _, fault := range callers.Faults() {
			report.Add("settings", doctor.Failure, "%s", fault)
		}
	}
	if err := e.define(ctx); err != nil {
		return false, err
	}
	functions := map[string]*catalog.Entry{}
	if o.Redis != nil {
		rdb, err := ConnectAsVisitor(ctx, o)
		if reached = err == nil; !reached {
			report.Add("redis", doctor.Failure, "%v", err)
		} else {
			defer func() { _ = rdb.Close() }()
			e.checkFleet(ctx, rdb, functions)
		}
	}
	for _, entry := range e.catalog.Current().Entries() {
		if functions[entry.Function.Name] == nil || entry.Source != catalog.SourceBuiltin {
			functions[entry.Function.Name] = entry
		}
	}
	if e.checkBackend(ctx) {
		e.checkFunctions(ctx, functions)
		e.checkImages(ctx, images)
		e.checkArtifacts(ctx)
	}
	return reached, ctx.Err()
}

// ConnectAsVisitor connects to the Redis of o. Unlike a role, it leaves an empty Secret of passwords empty.
func ConnectAsVisitor(ctx context.Context, o *Options) (redis.UniversalClient, error) {
	if namespace, name, inSecret := SecretName(o.RedisPasswordFile); inSecret && o.Redis.Password == "" {
		data, err := ReadSecret(namespace, name)
		if err != nil {
			return nil, fmt.Errorf("--redis-password-file: %w", err)
		}
		o.Redis.Password = string(data[passwordInSecret])
	}
	return o.Redis.Connect(ctx)
}

// checkFleet also adds the functions of the fleet's catalog.
func (e examination) checkFleet(ctx context.Context, rdb redis.UniversalClient, functions map[string]*catalog.Entry) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	e.CheckRedis(ctx, e.Redis, rdb)
	members, err := member.NewDirectory(rdb, e.Name).List(ctx)
	if err != nil {
		return // the checks of Redis have said why
	}
	e.CheckMembers(e.Name, members)
	// A role that opens a Secret may write to it.
	if _, _, inSecret := SecretName(e.SealKeys); !inSecret && (e.Roles.Dispatcher || e.Roles.Worker) {
		var ring *seal.Keyring
		if e.SealKeys != "" {
			ring, _ = OpenKeyFile(e.SealKeys) // the settings are valid
		}
		e.CheckKeys(ring, members)
	}
	snapshot, err := catalog.New(rdb, e.Name).Refresh(ctx)
	if err != nil {
		e.Add("functions", doctor.Failure, "%v", err)
		return
	}
	for _, entry := range snapshot.Entries() {
		functions[entry.Function.Name] = entry
	}
}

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
