// Package migrate brings a fleet's Redis from store formats 1 and 2 to format 3, and is the only package that knows the old
// ones. It converts jobs, pools and their index in place, and moves cached results. The catalog, code, pauses, pods and
// idempotency keys have the same format in all three.
//
// A migration has four stages, each made of short scripts that are safe to repeat. So it needs no lock: any number of roles
// run it at once, and any of them may die.
//
//  1. Drain. Old workers take no more jobs, and their calls get some seconds to end. Old dispatchers still accept jobs.
//  2. Fence. The keys that old roles read first become strings, so those roles get errors and can change nothing.
//  3. Convert each pool's jobs, and open the pool in today's store.
//  4. Note in each job's record how long an idempotency key names it.
//
// The string "fnfleet:{FLEET}:pools", where the old formats had their index, is the marker that names the format.
package migrate

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

const (
	// format is the one that this package migrates to. The marker has it, followed by underWay until the migration has ended.
	format   = 3
	underWay = " migrating"

	defaultDrain = 10 * time.Second
	defaultStep  = 200
	poolsAtOnce  = 8
	reportEvery  = 2 * time.Second
	watchEvery   = 5 * time.Second
)

//go:embed lua
var luaFiles embed.FS

func lua(name string) string {
	source, _ := luaFiles.ReadFile("lua/" + name + ".lua") // names are constants, so the file exists
	return string(source)
}

func poolScript(name string) *redis.Script {
	return redis.NewScript(queue.Lua + lua("prelude") + lua(name))
}

var fleetScript = redis.NewScript(lua("fleet"))

// Status is where a fleet's Redis stands.
type Status int

const (
	// Current means that it has today's format.
	Current Status = iota
	// Unmarked means that it names no format. The fleet is new, or is an old one with no job and no pod.
	Unmarked
	// Due means that it has an old format, and that no role of this release has fenced it.
	Due
	// UnderWay means that a migration has begun and not ended.
	UnderWay
)

func fleetKey(fleet, name string) string { return "fnfleet:{" + fleet + "}:" + name }

// Check reads a fleet's status, and changes nothing. A format newer than this release's is an error.
func Check(ctx context.Context, rdb redis.UniversalClient, fleet string) (Status, error) {
	marker, err := rdb.Get(ctx, fleetKey(fleet, "pools")).Result()
	switch {
	case errors.Is(err, redis.Nil):
		return Unmarked, nil
	case redis.HasErrorPrefix(err, "WRONGTYPE"):
		return Due, nil
	case err != nil:
		return Current, fmt.Errorf("read the store's format in Redis: %w", err)
	}
	switch number, migrating := strings.CutSuffix(marker, underWay); {
	case number != strconv.Itoa(format):
		return Current, problem.Errorf(problem.InvalidArgument,
			"the fleet %s has store format %q in Redis, and this release reads up to %d", fleet, number, format).WithFix("upgrade fnfleet")
	case migrating:
		return UnderWay, nil
	}
	return Current, nil
}

// Config describes a migration.
type Config struct {
	Fleet string
	Store *store.Store
	// Replicas is how many must have a pool's converted jobs before the migration can end.
	Replicas int
	// Drain bounds the wait for old workers' calls, and Step the jobs that one script converts. Both have defaults.
	Drain time.Duration
	Step  int
	// OnProgress may be nil. It is called only if there is something to migrate, and never twice at once.
	OnProgress func(progress string)
	Log        *slog.Logger
}

type migration struct {
	Config
	rdb redis.UniversalClient

	mu sync.Mutex
	// stage and reported are those of the last report.
	stage    string
	reported time.Time
}

func newMigration(cfg Config) *migration {
	cfg.Drain, cfg.Step = cmp.Or(cfg.Drain, defaultDrain), cmp.Or(cfg.Step, defaultStep)
	return &migration{Config: cfg, rdb: cfg.Store.Redis()}
}

// Run returns nil once the fleet's Redis has today's format. After an error, another Run goes on from where this one stopped.
func Run(ctx context.Context, cfg Config) error {
	m, began := newMigration(cfg), time.Now()
	if status, err := Check(ctx, m.rdb, m.Fleet); err != nil || status == Current {
		return err
	}
	err := m.run(ctx)
	for errors.Is(err, errUndone) {
		err = m.run(ctx)
	}
	if redis.IsReadOnlyError(err) {
		return nil // a replica takes no job either, and [Watch] migrates it once it is a master
	}
	if err != nil {
		return fmt.Errorf("migrate the store in Redis: %w", err)
	}
	if m.stage != "" {
		m.Log.Info("migrated the store", "format", format, "took", time.Since(began).Round(time.Millisecond))
	}
	return nil
}

// Watch follows [Run], until ctx ends. It gives outcomes to the callers that still wait at old dispatchers. It also repeats Run, which
// marks a Redis that has been emptied, and migrates one that has been restored from an old backup.
func Watch(ctx context.Context, cfg Config) {
	var relaying sync.WaitGroup
	defer relaying.Wait()
	relaying.Go(func() { newMigration(cfg).relay(ctx) })
	for sleep.For(ctx, watchEvery) {
		// Roles report by themselves that Redis is away.
		if status, err := Check(ctx, cfg.Store.Redis(), cfg.Fleet); err != nil || status == Current {
			continue
		}
		if err := Run(ctx, cfg); err != nil && ctx.Err() == nil {
			cfg.Log.Warn("cannot migrate the store", "error", err)
		}
	}
}

func (m *migration) run(ctx context.Context) error {
	if err := m.drain(ctx); err != nil {
		return err
	}
	pools, err := m.fence(ctx)
	if err != nil {
		return err
	}
	if len(pools) > 0 {
		if err := m.convertPools(ctx, pools); err != nil {
			return err
		}
		if err := m.bindJobs(ctx); err != nil {
			return err
		}
	}
	_, err = m.onFleet(ctx, "end")
	return err
}

// onFleet runs an action of fleet.lua.
func (m *migration) onFleet(ctx context.Context, action string, args ...any) ([]string, error) {
	keys := []string{"pools", "visits", "migrating", "index", "oldWaiters"}
	for i, name := range keys {
		keys[i] = fleetKey(m.Fleet, name)
	}
	marker := strconv.Itoa(format)
	return fleetScript.Run(ctx, m.rdb, keys, append([]any{action, marker + underWay, marker}, args...)...).StringSlice()
}

// report logs the first progress of each stage, and then one in each period.
func (m *migration) report(stage, detail string, args ...any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if stage == m.stage && time.Since(m.reported) < reportEvery {
		return
	}
	m.stage, m.reported = stage, time.Now()
	progress := stage + ": " + fmt.Sprintf(detail, args...)
	m.Log.Info("migrating the store", "progress", progress)
	if m.OnProgress != nil {
		m.OnProgress(progress)
	}
}

// eachPool visits some pools at once, and stops at the first error.
func eachPool(ctx context.Context, pools []string, visit func(ctx context.Context, id string) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(poolsAtOnce)
	for _, id := range pools {
		group.Go(func() error {
			if err := visit(ctx, id); err != nil {
				return fmt.Errorf("pool %s: %w", id, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// scan hands visit the keys that match a pattern, a page at a time, from every master. A page may be empty, and in a
// Cluster visit is called for several at once.
func (m *migration) scan(ctx context.Context, pattern string, visit func(keys []string) error) error {
	const page = 1000
	scanOne := func(ctx context.Context, server redis.Cmdable) error {
		for cursor := uint64(0); ; {
			keys, next, err := server.Scan(ctx, cursor, pattern, page).Result()
			if err == nil {
				err = visit(keys)
			}
			if cursor = next; err != nil || cursor == 0 {
				return err
			}
		}
	}
	if cluster, ok := m.rdb.(*redis.ClusterClient); ok {
		return cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error { return scanOne(ctx, master) })
	}
	return scanOne(ctx, m.rdb)
}
