package fleet

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/app/doctor"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/pod/backend/kubernetes"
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

// checkBackend opens it, and reports whether that could be done.
func (e examination) checkBackend(ctx context.Context) bool {
	switch e.Backend {
	case BackendProcess:
		if e.Roles.HasPods() {
			e.checkHost(ctx)
		}
		return true
	case BackendKubernetes:
		if !e.checkCluster(ctx) {
			return false
		}
	}
	// As a scheduler, it would set controllers up.
	roles := e.Roles
	defer func() { e.Roles = roles }()
	e.Roles = Roles{Dispatcher: roles.resolves(), Worker: roles.HasPods()}
	return e.Judge("backend", e.openBackend(ctx), "%s answers, and can run pods", map[string]string{BackendDocker: "the Docker engine", BackendKubernetes: "Kubernetes"}[e.Backend])
}

func (e examination) checkHost(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	e.Judge("backend", doctor.Agent(ctx, e.Agent), "pods are processes, and their agent %s starts", strings.Join(e.Agent, " "))
	if e.StateDir == "" && e.Redis == nil {
		return // a whole fleet in one process makes a folder of its own
	}
	dir, _, err := e.podFolder()
	if err == nil {
		err = doctor.Writable(dir, "--state-dir")
	}
	e.Judge("permissions", err, "pods can have their folders in %s", dir)
}

func (e examination) checkCluster(ctx context.Context) (ok bool) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	cluster, err := e.connectCluster()
	if err != nil {
		return e.Judge("backend", err, "")
	}
	ok = true
	for _, role := range []struct {
		name   string
		needed bool
	}{{kubernetes.RoleResolve, e.Roles.resolves()}, {kubernetes.RolePods, e.Roles.HasPods()}, {kubernetes.RoleControl, e.Roles.Scheduler}} {
		if !role.needed {
			continue
		}
		lacking, err := cluster.Lacks(ctx, role.name)
		if err != nil {
			return e.Judge("backend", err, "")
		}
		if len(lacking) > 0 {
			err = fmt.Errorf("in namespace %s this account may not %s; bind it to the Role %s of manifests/, or name its role with --for",
				cluster.Namespace, strings.Join(lacking, ", "), role.name)
		}
		ok = e.Judge("permissions", err, "this account has the rights of %s in namespace %s", role.name, cluster.Namespace) && ok
	}
	if err := cluster.CheckInstalled(ctx); err != nil {
		e.Add("backend", doctor.Failure, "%v", err)
	}
	return ok
}
