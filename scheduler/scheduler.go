// Package scheduler does a fleet's housekeeping: it recovers from dead workers, warms pods up, collects
// idle ones, keeps the registry and the backend in agreement, and has functions' source built. No call passes through it.
// This file runs the periodic tasks, and tasks.go says what each does. schedules.go records the times of spec.schedules.
//
// Replicas share the work through an asynq queue, with no leader. Each task is safe to run twice, and
// the next run does what a failed one left undone.
package scheduler

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"

	"github.com/fnfleet/fnfleet/internal/function/builder"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/function/rollout"
	"github.com/fnfleet/fnfleet/internal/function/schedule"
	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/secrets"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/launch"
	"github.com/fnfleet/fnfleet/internal/telemetry/meter"
)

const (
	// convergeTicks is how many ticks pass between two listings of the backend.
	convergeTicks = 5
	// pruneTicks is how many ticks pass between two searches for code that is not needed.
	pruneTicks = 60
	// taskTimeout keeps a task that hangs from blocking its successors for ever.
	taskTimeout = time.Minute
)

// Config describes a scheduler.
type Config struct {
	Store     *store.Store
	Catalog   *catalog.Catalog
	Resolver  *resolve.Resolver
	Schedules *schedule.Store
	Launcher  *launch.Launcher
	Secrets   secrets.Reader
	// NoSchedules keeps this scheduler from recording the times of schedules.
	NoSchedules bool
	// Spares is how many spare pods to keep, if the backend supports them.
	Spares int
	// Tick is the period of the tasks. All replicas need the same.
	Tick time.Duration
	// DrainTimeout is how long pods that are starting have once the scheduler is told to stop.
	DrainTimeout time.Duration
	Meter        *meter.Meter
	Log          *slog.Logger
}

type scheduler struct {
	Config
	// stopping ends when the scheduler is told to stop.
	stopping  context.Context
	followUps sync.WaitGroup
	runs      *prometheus.CounterVec
	// unknown holds the pods that this replica's last convergence found in the backend only.
	unknown map[string]backend.Pod
}

// Run takes part in the fleet's housekeeping until ctx ends.
func Run(ctx context.Context, cfg Config, ready func()) error {
	s := &scheduler{Config: cfg, stopping: ctx, runs: promauto.With(cfg.Meter).NewCounterVec(prometheus.CounterOpts{
		Name: "fnfleet_scheduler_task_runs_total",
		Help: "Tasks that this scheduler ran, by task and result: ok or error.",
	}, []string{"task", "result"})}

	tasks := []queue.PeriodicTask{
		s.task("recover", 1, s.recover),
		s.task("warm", 1, s.warm),
		s.task("rollout", 1, rollout.Manager{Store: cfg.Store, Resolver: cfg.Resolver, Log: cfg.Log}.Tick),
		s.task("collect", 1, s.collect),
		s.task("converge", convergeTicks, s.converge),
		s.task("prune", pruneTicks, s.prune),
	}
	if spares := s.spares(); spares != nil {
		tasks = append(tasks, s.task("spares", 1, spares))
	}
	unfollow, err := cfg.Catalog.Follow(ctx, 0) // no polling, because the tasks refresh the catalog
	if err != nil {
		return fmt.Errorf("follow the catalog: %w", err)
	}
	defer unfollow()

	ready()
	group, working := errgroup.WithContext(ctx)
	group.Go(func() error {
		builder.Run(working, builder.Config{Store: cfg.Store, Resolver: cfg.Resolver, Launcher: cfg.Launcher, Secrets: cfg.Secrets, Log: cfg.Log})
		return nil
	})
	if !cfg.NoSchedules {
		group.Go(func() error {
			s.keepSchedules(working)
			return nil
		})
	}
	group.Go(func() error {
		return queue.RunPeriodic(ctx, cfg.Store.Redis(), cfg.Store.Queue("tasks"), tasks, cfg.Log)
	})
	err = group.Wait()
	s.followUps.Wait()

	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), cfg.DrainTimeout)
	defer cancel()
	cfg.Launcher.Close(drain)
	return err
}

// task gives run a period, a timeout, a metric and a log line.
func (s *scheduler) task(name string, ticks time.Duration, run func(context.Context) error) queue.PeriodicTask {
	return queue.PeriodicTask{Name: name, Every: ticks * s.Tick, Run: func(ctx context.Context, slot int64) {
		bounded, cancel := context.WithTimeout(ctx, taskTimeout)
		defer cancel()
		result := "ok"
		if err := run(bounded); err != nil && ctx.Err() == nil {
			result = "error"
			s.Log.Warn("task failed", "task", name, "error", err)
		}
		s.runs.WithLabelValues(name, result).Inc()
		s.Log.Debug("task ran", "task", name, "slot", slot, "result", result)
	}}
}
