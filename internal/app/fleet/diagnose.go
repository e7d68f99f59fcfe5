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

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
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

// diagnosis is a process that runs no role, and only checks what the roles would need. It uses an embedded Redis of its own, so that
// it leaves nothing in the fleet's, and finds each image as the registry has it now, not as it is pinned.
type diagnosis struct {
	*process
	*doctor.Report
}

// Diagnose checks all that the roles of o would need here, and that the fleet's functions and the images can run.
// It returns whether it could read the fleet's Redis.
func Diagnose(ctx context.Context, o *Options, images []string, report *doctor.Report) (sawRedis bool, err error) {
	own := *o
	own.Redis, own.DataDir = nil, ""
	d := diagnosis{newProcess(&own), report}
	defer d.exit()
	if err := d.connect(ctx); err != nil {
		return false, err
	}
	own.Redis = o.Redis

	if isPath(o.SealKeys) {
		report.CheckSecret("--seal-keys", o.SealKeys)
	}
	if isPath(o.TLS) {
		report.CheckSecret("--tls", filepath.Join(o.TLS, certs.KeyFile))
	}
	if isPath(o.Access) {
		callers, _ := OpenAccessFile(o.Access) // the settings are valid
		for _, fault := range callers.Faults() {
			report.Add("settings", doctor.Failure, "%s", fault)
		}
	}
	if err := d.loadDefinitions(ctx); err != nil {
		return false, err
	}
	var members []*fnfleetv1.Member
	functions := map[string]*catalog.Entry{}
	if o.Redis != nil {
		rdb, err := ConnectAsClient(ctx, o)
		if sawRedis = err == nil; !sawRedis {
			report.Fail("redis", err)
		} else {
			defer func() { _ = rdb.Close() }()
			members = d.checkFleet(ctx, rdb, functions)
		}
	}
	d.checkBlobStore(ctx, members)
	for _, entry := range d.catalog.Current().Entries() {
		if functions[entry.Function.Name] == nil || entry.Source != catalog.SourceBuiltin {
			functions[entry.Function.Name] = entry
		}
	}
	if backendNamed(o.Backend).check(d, ctx) {
		d.checkFunctions(ctx, functions)
		d.checkImages(ctx, images)
		d.checkArtifacts(ctx)
	}
	return sawRedis, ctx.Err()
}

// isPath reports whether a setting names a file or a folder, and is neither empty nor a Secret.
func isPath(setting string) bool {
	_, _, inSecret := SecretName(setting)
	return setting != "" && !inSecret
}

// ConnectAsClient connects to the Redis of o. Unlike a role, it puts no password into a Secret that has none.
func ConnectAsClient(ctx context.Context, o *Options) (redis.UniversalClient, error) {
	if namespace, name, inSecret := SecretName(o.RedisPasswordFile); inSecret && o.Redis.Password == "" {
		data, err := ReadSecret(namespace, name)
		if err != nil {
			return nil, fmt.Errorf("--redis-password-file: %w", err)
		}
		o.Redis.Password = string(data[passwordInSecret])
	}
	return o.Redis.Connect(ctx)
}

// checkFleet checks the fleet's Redis, members and keys, and adds the functions of its catalog to functions. It returns the members.
func (d diagnosis) checkFleet(ctx context.Context, rdb redis.UniversalClient, functions map[string]*catalog.Entry) []*fnfleetv1.Member {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	d.CheckRedis(ctx, d.Redis, rdb)
	members, err := member.NewDirectory(rdb, d.Name).List(ctx)
	if err != nil {
		return nil // the checks of Redis have said why
	}
	d.checkFormat(ctx, rdb)
	d.CheckMembers(d.Name, members)
	// Keys in a Secret are not checked, because opening one may write a first key to it.
	if _, _, inSecret := SecretName(d.SealKeys); !inSecret && (d.Roles.Dispatcher || d.Roles.Worker) {
		var keys *seal.Keyring
		if d.SealKeys != "" {
			keys, _ = OpenKeyFile(d.SealKeys) // the settings are valid
		}
		d.CheckKeys(keys, members)
	}
	snapshot, err := catalog.New(rdb, d.Name).Refresh(ctx)
	if err != nil {
		d.Fail("functions", err)
		return members
	}
	for _, entry := range snapshot.Entries() {
		functions[entry.Function.Name] = entry
	}
	return members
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

func (d diagnosis) checkFunctions(ctx context.Context, functions map[string]*catalog.Entry) {
	endpoints := remote.NewEndpoints(d.meter)
	defer endpoints.Close()
	maps.DeleteFunc(functions, func(_ string, entry *catalog.Entry) bool { return entry.Source == catalog.SourceBuiltin })
	names, passed := slices.Sorted(maps.Keys(functions)), 0
	check := func(ctx context.Context, name string) error { return d.checkFunction(ctx, functions[name], endpoints) }
	for i, fault := range checkEach(ctx, names, check) {
		switch {
		case fault == nil:
			passed++
		case resolve.Cause(fault) != nil && d.resolver.Backend != nil:
			d.FailFunction("registries", names[i], fault.Error())
		default:
			d.FailFunction("functions", names[i], fault.Error())
		}
	}
	if passed > 0 {
		d.Add("functions", doctor.OK, "%d of the %d defined functions have what they need here: their image, command or endpoint",
			passed, len(names))
	}
}

// checkFunction checks what these roles need of a function: its image if they look images up, and its command or endpoint if they
// include a worker.
func (d diagnosis) checkFunction(ctx context.Context, entry *catalog.Entry, endpoints *remote.Endpoints) (err error) {
	spec := &entry.Function.Spec
	switch {
	case !d.Roles.resolves():
	case spec.Source != nil:
		err = d.resolver.CanRun(ctx, entry)
	case !spec.IsProfile():
		_, err = d.resolver.Pool(ctx, entry)
	case spec.Pods.WarmUp != "" && d.resolver.Backend != nil:
		_, err = d.resolver.Pool(ctx, entry.WarmUp())
	}
	switch own := runtimes.Of(spec.Runtime); {
	case err != nil || !d.Roles.Worker:
		return err
	case own != nil && !d.resolver.Containers:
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

func (d diagnosis) checkImages(ctx context.Context, images []string) {
	if d.resolver.Backend == nil {
		if len(images) > 0 {
			d.Add("registries", doctor.Failure,
				"these settings look no images up; add --backend docker or kubernetes, and check a dispatcher or a scheduler")
		}
		return
	}
	check := func(ctx context.Context, name string) error {
		_, err := d.resolver.Pool(ctx, d.resolver.Image(d.catalog.Current(), name, v1alpha1.ProtocolStdio))
		return err
	}
	for i, fault := range checkEach(ctx, images, check) {
		d.Record("registries", fault, "the image %s is there, and can run", images[i])
	}
}

func (d diagnosis) checkArtifacts(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if err := d.openArtifacts(); err != nil {
		d.Fail("registries", err)
		return
	}
	switch repository, dir, err := d.artifacts.Check(ctx); {
	case err != nil:
		d.Fail("registries", fmt.Errorf("functions' code cannot be stored: %w", err))
	case repository != "":
		d.Add("registries", doctor.OK, "functions' code can be pushed to %s", repository)
	case dir != "" && (d.Source.Dir != "" || d.Redis != nil):
		d.Record("permissions", doctor.Writable(dir, "--artifact-dir"), "functions' code can be stored in %s", dir)
	}
}
