package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/internal/catalog"
	"github.com/fnfleet/fnfleet/internal/fleet"
	"github.com/fnfleet/fnfleet/internal/image"
)

const (
	defaultServer = "127.0.0.1:9445"
	defaultHTTP   = "127.0.0.1:9444"
)

// role holds the flags of a process of a fleet. Those that are not yet in the form of its options are beside them.
type role struct {
	*fleet.Options
	registries        image.RegistryConfig
	runner            runnerFlags
	redis             redisFlags
	config, agent     string
	listen, http      string
	porchListen       string
	crossplaneListen  []string
	runtimeImages     []string
	crossplaneService string
	logLevel          slog.Level
	insecure          bool
}

func newRole(roles fleet.Roles) *role {
	r := &role{Options: fleet.Defaults(roles), runner: defaultRunnerFlags()}
	if roles != fleet.AllRoles {
		r.redis.url = defaultRedis
	}
	if roles.Dispatcher {
		r.listen, r.http = defaultServer, defaultHTTP
	}
	if roles == fleet.AllRoles {
		r.AllowCommands, r.DrainTimeout = true, 2*time.Second
	}
	return r
}

func roleCommand(name, summary string, roles fleet.Roles) *cli.Command {
	r := newRole(roles)
	return &cli.Command{Name: name, Usage: summary, Category: "Run a fleet", Flags: r.flags(), Action: r.serve}
}

func (r *role) configFlag() cli.Flag {
	return textFlag("config", &r.config, "define the functions in `PATH`, a YAML file or a folder of them")
}

func (r *role) flags() []cli.Flag {
	flags := []cli.Flag{
		textFlag("fleet", &r.Name, "the fleet's `NAME`; fleets that share a Redis need different ones"),
		r.configFlag(),
		textFlag("http", &r.http, "serve HTTP, probes and metrics on `ADDR`"),
		countFlag("max-pools", &r.MaxPools, "the `NUMBER` of pools that may hold jobs, results or pods"),
		durationFlag("drain-timeout", &r.DrainTimeout, 0, "the `DURATION` that work in progress gets after SIGTERM"),
		levelFlag("log-level", &r.logLevel),
	}
	if r.Roles.Dispatcher || r.Roles.Worker {
		flags = append(flags,
			durationFlag("poll-interval", &r.Poll, 0, "look for what no notification announced every `DURATION`; 0 never does"),
			textFlag("seal-keys", &r.SealKeys, "seal inputs and results in Redis with the keys in `FILE` or secret:NAMESPACE/NAME"),
		)
	}
	if r.Roles.Dispatcher {
		flags = append(flags, textFlag("listen", &r.listen, "serve gRPC on `ADDR`"))
	}
	if r.Roles.Dispatcher || r.Roles.Scheduler {
		flags = append(flags, boolFlag("allow-commands", &r.AllowCommands, "let callers and Function resources define functions that run a command on the workers"))
	}
	if r.Roles.HasPods() {
		flags = append(flags,
			textFlag("state-dir", &r.StateDir, "keep process pods in `DIR` (default: in the user's cache folder, by Redis address)"),
			countFlag("max-pods", &r.MaxPods, "the `NUMBER` of pods that the fleet may have"),
			durationFlag("pod-start-timeout", &r.StartTimeout, time.Millisecond, "the `DURATION` that a pod has to answer for the first time"),
			durationFlag("lease-ttl", &r.LeaseTTL, 100*time.Millisecond, "the `DURATION` of silence after which a worker counts as dead"),
		)
	}
	if r.Roles.Worker {
		flags = append(flags, countFlag("concurrency", &r.Concurrency, "the `NUMBER` of calls that this worker makes at once for each pool"))
	}
	if r.Roles.Scheduler {
		flags = append(flags,
			durationFlag("tick", &r.Tick, 10*time.Millisecond, "run the scheduler's tasks every `DURATION`"),
			numberFlag("spare-pods", &r.Spares, 0, 100, "kubernetes: the `NUMBER` of pods to keep waiting for an image"),
			boolFlag("tear-down", &r.TearDown, "when stopped while no worker runs, delete every pod"),
		)
	}
	return slices.Concat(r.redisFlags(), flags, r.accessFlags(), r.limitFlags(), r.backendFlags(), r.sourceFlags(), r.porchFlags(), r.crossplaneFlags())
}

// resolve fills in the options that flags give as text.
func (r *role) resolve(c *cli.Context) (err error) {
	if len(validation.IsDNS1123Label(r.Name)) > 0 {
		return usagef("--fleet is %q; use lower-case letters, digits and '-'", r.Name)
	}
	if err := cmp.Or(r.resolveRedis(), usage(r.Images.Check()), r.checkKeys(), r.resolveAccess(c), r.resolveRunner(c), r.resolveRuntime()); err != nil {
		return err
	}
	if r.config != "" {
		if r.Files, err = catalog.OpenFiles(r.config, fleet.Formats(r.Porch.Runner)); err != nil {
			return usage(err)
		}
	}
	if err := r.resolveBackend(); err != nil {
		return err
	}
	return r.resolveSource()
}

func (r *role) serve(c *cli.Context) error {
	if _, err := arguments(c, c.Args().Slice(), 0, 0); err != nil {
		return err
	}
	r.Log = slog.New(slog.NewTextHandler(c.App.ErrWriter, &slog.HandlerOptions{Level: r.logLevel}))
	r.Source.Echo = c.App.ErrWriter
	if err := r.resolve(c); err != nil {
		return err
	}

	opened, err := r.openListeners(c.Context)
	if err != nil {
		return err
	}
	err = fleet.Run(c.Context, r.Options, func() { r.Log.Info("ready", append([]any{"role", c.Command.Name}, opened...)...) })
	if c.Err() != nil && errors.Is(err, context.Canceled) {
		return nil // told to stop while it started
	}
	return err
}
