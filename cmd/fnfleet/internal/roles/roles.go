// Package roles holds the commands that run a fleet. It checks their flags, opens their listeners, and turns both into
// [fleet.Options]. Assembling and running the roles is left to package fleet.
package roles

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/callback"
	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
)

// role holds the flags of one process of a fleet. Most set an option directly; resolve turns the other fields into options.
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
	allowCallbacks    []string
	crossplaneService string
	logLevel          slog.Level
	logFormat         string
	insecure          bool
	ephemeral         bool
}

func newRole(roles fleet.Roles) *role {
	r := &role{Options: fleet.Defaults(roles), runner: defaultRunnerFlags(), logFormat: "text"}
	if roles == fleet.AllRoles {
		r.AllowCommands, r.DrainTimeout = true, 2*time.Second
		r.allowCallbacks = []string{callback.Loopback}
	} else {
		r.redis.url = defaultRedis
	}
	if roles.Dispatcher {
		r.listen, r.http = cmdline.DefaultServer, cmdline.DefaultHTTP
	}
	return r
}

// Commands returns the commands that run a fleet, in the order of the help.
func Commands() []*cli.Command {
	return []*cli.Command{
		roleCommand("dev", "run all three roles in one process, by default on an embedded Redis", fleet.AllRoles,
			cmdline.Help("Its page is at http://"+cmdline.DefaultHTTP+". It keeps its jobs and functions for the next start in the same working folder.",
				"fnfleet dev --config examples/functions.yaml", "fnfleet dev --backend docker")),
		roleCommand(member.Dispatcher, "accept jobs over gRPC and HTTP, and serve the page", fleet.Roles{Dispatcher: true},
			cmdline.Help("", "fnfleet dispatcher --redis "+defaultRedis+" --seal-keys seal-keys --config examples/functions.yaml")),
		roleCommand(member.Worker, "run jobs on pods", fleet.Roles{Worker: true},
			cmdline.Help("", "fnfleet worker --redis "+defaultRedis+" --seal-keys seal-keys --http 127.0.0.1:9450")),
		roleCommand(member.Scheduler, "collect, warm up and recover pods and jobs", fleet.Roles{Scheduler: true},
			cmdline.Help("", "fnfleet scheduler --redis "+defaultRedis+" --log-format json")),
		keygenCommand(), tokenCommand(), probeCommand(),
	}
}

func roleCommand(name, summary string, roles fleet.Roles, help string) *cli.Command {
	r := newRole(roles)
	return &cli.Command{Name: name, Usage: summary, Description: help, Category: cmdline.RunFleet, Flags: r.flags(), Action: r.serve}
}

func (r *role) configFlag() cli.Flag {
	return cmdline.Text("config", &r.config, "define the functions in `PATH`, a YAML file or a folder of them")
}

func (r *role) flags() []cli.Flag {
	flags := []cli.Flag{
		cmdline.Text("fleet", &r.Name, "the fleet's `NAME`; fleets that share a Redis need different ones"),
		r.configFlag(),
		cmdline.Text("http", &r.http, "serve HTTP, probes and metrics on `ADDR`"),
		cmdline.Text("blob-store", &r.BlobStore,
			"keep inputs and outputs over 1 MiB at `URL`: file:///PATH, or s3://BUCKET/PREFIX[?endpoint=URL&region=NAME] (default: with the embedded Redis, a folder)"),
		cmdline.Count("max-pools", &r.MaxPools, "the `NUMBER` of pools that may hold jobs, results or pods"),
		cmdline.Duration("drain-timeout", &r.DrainTimeout, 0, "the `DURATION` that work in progress gets after SIGTERM"),
		cmdline.Level("log-level", &r.logLevel),
		cmdline.Choice("log-format", &r.logFormat, []string{"text", "json"}, "the `FORMAT` of the log"),
	}
	if r.Roles.Dispatcher || r.Roles.Worker {
		flags = append(flags,
			cmdline.Duration("poll-interval", &r.Poll, 0, "look for what no notification announced every `DURATION`; 0 never does"),
			cmdline.Text("seal-keys", &r.SealKeys, "seal inputs and results in Redis with the keys in `FILE` or secret:NAMESPACE/NAME"),
		)
	}
	if r.Roles.Dispatcher {
		flags = append(flags, cmdline.Text("listen", &r.listen, "serve gRPC on `ADDR`"))
	}
	if r.Roles.Dispatcher || r.Roles.Scheduler {
		flags = append(flags, cmdline.Bool("allow-commands", &r.AllowCommands,
			"let callers and Function resources define functions that run a command on the workers"))
	}
	if r.Roles.HasPods() {
		flags = append(flags,
			cmdline.Text("state-dir", &r.StateDir,
				"keep process pods, and the jobs and functions of dev, in `DIR` (default: in the user's folders for caches and state)"),
			cmdline.Count("max-pods", &r.MaxPods, "the `NUMBER` of pods that the fleet may have"),
			cmdline.Duration("pod-start-timeout", &r.StartTimeout, time.Millisecond,
				"the `DURATION` that a pod has to answer for the first time"),
			cmdline.Duration("lease-ttl", &r.LeaseTTL, 100*time.Millisecond, "the `DURATION` of silence after which a worker counts as dead; a call in a pod gets a new worker after half of it"),
		)
	}
	if r.Roles == fleet.AllRoles {
		flags = append(flags, cmdline.Bool("ephemeral", &r.ephemeral, "start with no jobs and functions, and keep none"))
	}
	if r.Roles.Worker {
		flags = append(flags, cmdline.Count("concurrency", &r.Concurrency, "the `NUMBER` of calls that this worker makes at once for each pool"))
	}
	if r.Roles.Scheduler {
		flags = append(flags,
			cmdline.Duration("tick", &r.Tick, 10*time.Millisecond, "run the scheduler's tasks every `DURATION`"),
			cmdline.Number("spare-pods", &r.Spares, 0, 100, "kubernetes: the `NUMBER` of pods to keep waiting for an image"),
			cmdline.Bool("tear-down", &r.TearDown, "when stopped while no worker runs, delete every pod"),
		)
	}
	return slices.Concat(r.redisFlags(), flags, r.accessFlags(), r.limitFlags(),
		r.backendFlags(), r.sourceFlags(), r.porchFlags(), r.crossplaneFlags())
}

// resolve checks the flags, and fills in the options that they give only as text.
func (r *role) resolve(c *cli.Context) (err error) {
	if len(validation.IsDNS1123Label(r.Name)) > 0 {
		return cmdline.Usagef("--fleet is %q", r.Name).WithFix("use lower-case letters, digits and '-'")
	}
	err = cmp.Or(r.resolveRedis(), cmdline.Usage(r.Images.Check()), r.checkKeys(), r.resolveAccess(c), r.resolveRunner(c), r.resolveRuntime(), r.checkBlobs())
	if err != nil {
		return err
	}
	if r.AllowCallbacks, err = callback.ParseAllowlist(r.allowCallbacks); err != nil {
		return err
	}
	if r.config != "" {
		if r.Files, err = catalog.OpenFiles(r.config, fleet.Formats(r.Porch.Runner)); err != nil {
			return cmdline.Usage(err)
		}
	}
	if err := r.resolveBackend(); err != nil {
		return err
	}
	return r.resolveSource()
}

// resolveDev fills in the options that only the command dev has.
func (r *role) resolveDev() (err error) {
	r.OwnerDefines = r.Roles == fleet.AllRoles
	switch {
	case r.Roles != fleet.AllRoles:
	case r.redis.url != "" && r.ephemeral:
		return cmdline.Usagef("--ephemeral is for the embedded Redis, and that of --redis keeps its jobs").WithFix("drop one of them")
	case r.redis.url == "" && !r.ephemeral:
		if r.DataDir, err = fleet.DataDirOfWorkingFolder(r.StateDir, r.Name); err != nil {
			return cmdline.Usagef("no folder to keep jobs and functions in: %w", err).
				WithFix("name one with --state-dir, or add --ephemeral")
		}
	}
	return nil
}

func (r *role) serve(c *cli.Context) error {
	if _, err := cmdline.Arguments(c, c.Args().Slice(), 0, 0); err != nil {
		return err
	}
	r.Log = r.newLog(c.App.ErrWriter)
	r.Source.Echo = c.App.ErrWriter
	if err := cmp.Or(r.resolve(c), r.resolveDev()); err != nil {
		return err
	}

	opened, err := r.openListeners(c.Context)
	if err != nil {
		return err
	}
	err = fleet.Run(c.Context, r.Options, func() {
		r.Log.Info("ready", append([]any{"role", c.Command.Name}, opened...)...)
		if r.Roles == fleet.AllRoles && r.HTTP != nil {
			r.Log.Info("serving the page", "url", scheme(r.TLS)+r.HTTP.Addr().String())
		}
	})
	if c.Err() != nil && errors.Is(err, context.Canceled) {
		return nil // told to stop while it started
	}
	return err
}

func (r *role) newLog(to io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: r.logLevel}
	if r.logFormat == "json" {
		options.ReplaceAttr = func(_ []string, a slog.Attr) slog.Attr {
			if a.Value.Kind() == slog.KindDuration { // it would be nanoseconds, with no unit
				return slog.String(a.Key, a.Value.String())
			}
			return a
		}
		return slog.New(slog.NewJSONHandler(to, options))
	}
	return slog.New(slog.NewTextHandler(to, options))
}

func (r *role) payloadFlag() cli.Flag {
	return cmdline.Size("max-payload", &r.MaxPayload, blob.MaxSize, "the largest `SIZE` of a job's input, and of its output; over 256 MiB it needs a blob store")
}

// checkBlobs checks the blob store's URL, and that the limits suit the store or its lack.
func (r *role) checkBlobs() error {
	switch {
	case r.BlobStore != "":
		if _, err := fleet.OpenBlobStore(r.Options); err != nil {
			return cmdline.Usagef("--blob-store: %w", err)
		}
	case r.Redis == nil || !r.Roles.Dispatcher: // an embedded Redis comes with a folder
	case r.MaxPayload > fleet.MaxWhole:
		return cmdline.Usagef("--max-payload is over 256 MiB, which Redis cannot hold").WithFix("add --blob-store, or lower it")
	case r.MaxMessage > 0:
		return cmdline.Usagef("--max-message is set, and with no blob store every input and output is held whole").WithFix("use --max-payload, or add --blob-store")
	}
	return nil
}

func (r *role) limitFlags() []cli.Flag {
	if !r.Roles.Dispatcher {
		return nil
	}
	return []cli.Flag{
		r.payloadFlag(),
		cmdline.Size("max-message", &r.MaxMessage, fleet.MaxWhole,
			"with a blob store, the largest `SIZE` of an input or output that is not streamed (default: --max-payload, or 16 MiB if that is over 256 MiB)"),
		cmdline.Size("max-pool-bytes", &r.MaxPoolBytes, 1<<50,
			"the `SIZE` that a function's inputs and results may take (default: 1 GiB, or a quarter of Redis's maxmemory if that is less)"),
		cmdline.Size("max-inflight-bytes", &r.Limits.MaxBytes, 1<<40,
			"the `SIZE` of the inputs and outputs that this dispatcher holds at once; allow eight times that in memory"),
		cmdline.Count("max-calls", &r.Limits.MaxCalls, "the `NUMBER` of calls that this dispatcher has in progress, waiting ones included"),
		cmdline.Count("max-watches", &r.Limits.MaxWatches, "the `NUMBER` of watches on this dispatcher, each with a connection to Redis"),
		cmdline.Count("max-connections", &r.Limits.MaxConnections, "the `NUMBER` of connections to each of this dispatcher's ports"),
		cmdline.Duration("stall-timeout", &r.Limits.StallTimeout, 100*time.Millisecond,
			"cut off a caller that takes this `DURATION` to send or read one MiB"),
		cmdline.Duration("default-deadline", &r.DefaultDeadline, time.Millisecond,
			"the `DURATION` after which a job with no deadline of its own fails"),
		cmdline.Duration("result-ttl", &r.ResultTTL, time.Second,
			"the `DURATION` for which a job is kept after it ends, unless spec.keep says otherwise; failures stay 7 days if there is room"),
	}
}

const defaultRedis = "redis://127.0.0.1:6379"

type redisFlags struct {
	url, certs string
	replicas   int
}

func (r *role) redisFlags() []cli.Flag {
	flags := []cli.Flag{
		cmdline.Text("redis", &r.redis.url,
			"the `URL` of Redis: redis://HOST:PORT, redis+sentinel://HOSTS/MASTER or redis+cluster://HOSTS, with rediss for TLS"),
		cmdline.Text("redis-password-file", &r.RedisPasswordFile,
			"unless --redis has a password, use the one in `FILE` or secret:NAMESPACE/NAME"),
		cmdline.Text("redis-tls", &r.redis.certs, "trust ca.crt in `DIR` for Redis, and present its tls.crt and tls.key"),
		cmdline.Duration("redis-wait", &r.RedisWait, 0, "wait for this `DURATION` at start for Redis to answer"),
	}
	if r.Roles.Dispatcher {
		flags = append(flags, cmdline.Number("redis-replicas", &r.redis.replicas, 0, 100,
			"the `NUMBER` of Redis's replicas that must have a job, and its outcome, before a caller is told"))
	}
	return flags
}

func (r *role) resolveRedis() (err error) {
	redisconn.LogTo(r.Log)
	if r.redis.url == "" && r.Roles == fleet.AllRoles {
		if r.redis.replicas > 0 {
			return cmdline.Usagef("--redis-replicas is %d, and the embedded Redis has none", r.redis.replicas).
				WithFix("name another with --redis")
		}
		return nil
	}
	if r.Redis, err = redisconn.Parse(r.redis.url); err != nil {
		return cmdline.Usagef("--redis is %w", err)
	}
	if err := r.readRedisPassword(); err != nil {
		return err
	}
	r.Redis.CertsDir, r.Redis.Replicas = r.redis.certs, r.redis.replicas
	switch {
	case r.redis.certs == "":
	case r.Redis.TLSConfig == nil:
		return cmdline.Usagef("--redis-tls is set, and --redis is plaintext").WithFix("begin its URL with rediss")
	default:
		if _, err := r.Redis.TLS(r.Redis.Addr); err != nil {
			return cmdline.Usagef("--redis-tls: %w", err).WithFix("name a folder with ca.crt, or tls.crt and tls.key, or all three")
		}
	}
	return nil
}

// readRedisPassword reads a file, and leaves a Secret to package fleet. No error repeats the flag's value, which may be the password
// itself.
func (r *role) readRedisPassword() error {
	inSecret, err := cmdline.CheckSecret("--redis-password-file", r.RedisPasswordFile)
	if inSecret || r.RedisPasswordFile == "" || r.Redis.Password != "" {
		return err
	}
	file, err := os.ReadFile(r.RedisPasswordFile)
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return cmdline.Usagef("--redis-password-file: %w", unreadable.Err).WithFix("name a file that holds Redis's password")
	}
	text, _ := krm.Text(file)
	if r.Redis.Password = strings.TrimSpace(string(text)); r.Redis.Password == "" {
		return cmdline.Usagef("the file of --redis-password-file is empty").WithFix("put Redis's password in it")
	}
	return nil
}

func (r *role) checkKeys() error {
	if inSecret, err := cmdline.CheckSecret("--seal-keys", r.SealKeys); inSecret || r.SealKeys == "" {
		return err
	}
	_, err := fleet.OpenKeyFile(r.SealKeys)
	switch _, unreadable := errors.AsType[*fs.PathError](err); {
	case unreadable && seal.IsKeyFile([]byte(r.SealKeys)):
		return cmdline.Usagef("--seal-keys is a key itself").WithFix("save it in a file, and name that")
	case unreadable:
		return cmdline.Usagef("--seal-keys: %w", err).WithFix("name the fleet's key file, or make the first with fnfleet keygen FILE")
	case err != nil:
		return cmdline.Usagef("--seal-keys %s: %w", r.SealKeys, err)
	}
	return nil
}
