package fleet

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/schedule"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
	"github.com/fnfleet/fnfleet/internal/telemetry/stats"
)

// maxConfirming bounds the calls that wait for a master's replicas at once.
const maxConfirming = 128

// passwordInSecret is the key of a Secret's data that holds Redis's password.
const passwordInSecret = "password"

// connect opens the process's Redis, or starts one inside it.
func (p *process) connect(ctx context.Context) (err error) {
	p.redis = p.Redis
	if p.redis != nil {
		err = p.readRedisPassword(ctx)
	} else if p.embedded, err = embed(p.Options); err == nil {
		p.atExit(p.embedded.Close)
		p.redis, err = redisconn.Parse(p.embedded.URL())
	}
	if err != nil {
		return err
	}
	rdb, err := redisconn.Await(ctx, p.redis.Connect)
	if err != nil {
		return err
	}
	p.atExit(func() { _ = rdb.Close() })
	p.rdb, p.catalog = rdb, catalog.New(rdb, p.Name)
	p.members, p.stats = member.NewDirectory(rdb, p.Name), stats.New(rdb, p.Name)
	p.resolver.Catalog = p.catalog
	return nil
}

// readRedisPassword reads the password from a Secret, and first puts one into a Secret that has none. The Redis of the manifests waits
// for that.
func (p *process) readRedisPassword(ctx context.Context) (err error) {
	namespace, name, inSecret := SecretName(p.RedisPasswordFile)
	if !inSecret || p.Redis.Password != "" {
		return nil // a file is read with the flags
	}
	secret, err := p.followSecret(ctx, namespace, name)
	if err == nil {
		err = secret.Fill(ctx, passwordInSecret, map[string][]byte{passwordInSecret: []byte(rand.Text())})
	}
	if err != nil {
		return fmt.Errorf("--redis-password-file %s: %w", p.RedisPasswordFile, err)
	}
	data, err := secret.Data()
	p.Redis.Password = string(data[passwordInSecret])
	return err
}

func (p *process) openStore(ctx context.Context, keys *seal.Keyring) {
	cfg := store.Config{
		Fleet: p.Name, LeaseTTL: p.LeaseTTL, MaxPools: p.MaxPools, Keys: keys, Blobs: p.blobs, Member: p.memberName, OnCompletion: p.meter.JobEnded,
	}
	if p.Redis != nil {
		for _, risk := range redisconn.Risks(ctx, p.rdb) {
			p.Log.Warn(risk)
		}
		p.monitor = p.Redis.NewMonitor(p.rdb)
		p.background = append(p.background, p.monitor.Watch(ctx, p.Log))
		if cfg.Replicas = p.Redis.Replicas; cfg.Replicas > 0 {
			cfg.Confirming = p.Redis.ForBlocking(maxConfirming, store.ReplicaWait)
			p.atExit(func() { _ = cfg.Confirming.Close() })
		}
	}
	p.store = store.New(p.rdb, cfg)
	p.schedules = schedule.NewStore(p.rdb, p.Name, func(id schedule.ID, run schedule.Run) {
		p.meter.RunOver(id.Function, run.State)
		if run.State == schedule.Refused {
			p.Log.Warn("a schedule's job was refused", "function", id.Function, "schedule", id.Name, "time", run.Time, "error", run.Message)
		}
	})
}

func (p *process) redisHealth(ctx context.Context) redisconn.Health {
	if p.embedded == nil {
		return p.monitor.Check(ctx)
	}
	if err := p.embedded.SaveError(); err != nil {
		return redisconn.Health{Faults: []string{fmt.Sprintf("jobs and functions cannot be saved: %v; free some space in %s", err, p.DataDir)}}
	}
	return redisconn.Health{}
}

func (p *process) redisEviction() string {
	if p.embedded != nil {
		return ""
	}
	return p.monitor.Eviction()
}

// These are what a fleet on an embedded Redis keeps in [Options.DataDir].
const (
	redisFile    = "redis.db"
	keysFile     = "seal-keys"
	artifactsDir = "code"
	blobsDir     = "blobs"
	podsDir      = "pods"
)

// DataDirOfWorkingFolder returns the [Options.DataDir] of a fleet that is started in the working folder. It is under root or, if that
// is empty, the user's folder for state. So it is never among the user's own files, where Git or a deploy would pick it up.
func DataDirOfWorkingFolder(root, fleet string) (string, error) {
	here, err := os.Getwd()
	if err == nil {
		here, err = filepath.EvalSymlinks(here)
	}
	switch xdg := os.Getenv("XDG_STATE_HOME"); {
	case err != nil || root != "":
	case filepath.IsAbs(xdg):
		root = filepath.Join(xdg, "fnfleet")
	default:
		root, err = os.UserHomeDir()
		root = filepath.Join(root, ".local", "state", "fnfleet")
	}
	if err != nil {
		return "", err
	}
	hash := sha256.Sum256([]byte(here))
	// No fleet's name has a dot, so this is never the folder of a fleet's pods.
	return filepath.Abs(filepath.Join(root, fmt.Sprintf("dev.%.40s.%x", filepath.Base(here), hash[:6]), fleet))
}

// embed starts the Redis of a fleet that names none.
func embed(o *Options) (*redisconn.Embedded, error) {
	if o.DataDir == "" {
		return redisconn.Embed()
	}
	if err := os.MkdirAll(o.DataDir, 0o700); err != nil {
		return nil, problem.Errorf(problem.Unknown, "no folder to keep jobs and functions in: %w", err).
			WithFix("name another with --state-dir, or add --ephemeral")
	}
	server, err := redisconn.EmbedOnDisk(filepath.Join(o.DataDir, redisFile), o.Log)
	switch {
	case errors.Is(err, redisconn.ErrInUse):
		return nil, problem.Errorf(problem.InvalidArgument, "another fnfleet dev runs in this folder").
			WithFix("stop it, or give this one --ephemeral or a --fleet name of its own")
	case err != nil:
		return nil, problem.Errorf(problem.Unknown, "cannot open the jobs and functions in %s: %w", o.DataDir, err).
			WithFix("move that folder away to start afresh, or add --ephemeral")
	}
	o.Log.Info("keeping jobs and functions", "folder", o.DataDir)
	return server, nil
}

// forgetDeclared removes the functions that an earlier run had from files, flags or a cluster, unless this run loads the same
// source. Nothing else would, as no other process shares an embedded Redis.
func (p *process) forgetDeclared(ctx context.Context, loaded []*catalog.Source) error {
	kept := map[string]bool{catalog.SourceAPI: true, catalog.SourceBuiltin: true}
	for _, source := range loaded {
		kept[source.Name()] = true
	}
	snapshot, err := p.catalog.Refresh(ctx)
	if err != nil {
		return err
	}
	for _, entry := range snapshot.Entries() {
		if !kept[entry.Source] {
			kept[entry.Source] = true
			err = errors.Join(err, p.catalog.Sync(ctx, entry.Source, nil))
		}
	}
	return err
}
