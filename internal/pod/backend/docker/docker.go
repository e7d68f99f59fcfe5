// Package docker is the backend that runs pods as containers of one Docker engine. A pod is a container of the function's
// own image, with the agent in an anonymous volume. It stores nothing itself: a container's labels are the pod's whole record.
//
// Settings that only place a pod, or that concern a cluster, are ignored: nodeSelector, tolerations,
// affinity, topologySpreadConstraints, priorityClassName, serviceAccountName,
// automountServiceAccountToken, podAnnotations, imagePullSecrets, and resources other than cpu and
// memory. So are runAsNonRoot, procMount, SELinux options and unconfined profiles, where the engine's
// defaults apply. [Backend.Prepare] refuses the others that a container cannot be given.
package docker

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/moby/moby/client"
	"golang.org/x/sync/singleflight"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// answerTimeout is how long the engine has for a request that takes it no work.
const answerTimeout = 10 * time.Second

// Config describes a [Backend].
type Config struct {
	// Fleet is the value of [backend.LabelFleet]. No other container is ever seen or touched.
	Fleet string
	// Network is the only one that containers join, and they are dialled by their address in it. If it
	// is empty, each agent's port is published on 127.0.0.1, so the engine must be on this machine.
	Network string
	// Agent is the agent program on this machine, and any leading arguments. It is nil in a role that
	// creates no pods.
	Agent []string
	// Tethered pods end with this process, however that ends.
	Tethered bool
	// Keychain has the credentials for pulls. If it is nil they are anonymous.
	Keychain authn.Keychain
	Log      *slog.Logger
}

// Backend implements [backend.Backend] and [backend.Info].
type Backend struct {
	cfg    Config
	engine *client.Client
	arch   string // as Go spells it
	cpus   int
	agent  *program
	pulls  singleflight.Group
	tags   tagCache

	ctx   context.Context // ends at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup
}

var (
	_ backend.Backend = (*Backend)(nil)
	_ backend.Info    = (*Backend)(nil)
)

// Open connects to the engine that DOCKER_HOST and its companions name. The backend works until Close,
// whatever becomes of ctx.
func Open(ctx context.Context, cfg Config) (*Backend, error) {
	engine, err := client.New(client.FromEnv)
	if err != nil {
		return nil, problem.Errorf(problem.Unknown, "cannot set up the Docker client: %w", err).
			WithFix("check DOCKER_HOST and DOCKER_CERT_PATH")
	}
	cfg.Log = cmp.Or(cfg.Log, slog.Default())
	b := &Backend{cfg: cfg, engine: engine}
	if err = b.checkEngine(ctx); err == nil && len(cfg.Agent) > 0 {
		b.agent, err = openProgram(cfg.Agent[0], b.arch)
	}
	if err != nil {
		_ = engine.Close()
		return nil, err
	}
	b.ctx, b.stop = context.WithCancel(context.WithoutCancel(ctx))
	b.tasks.Go(b.watchImages)
	return b, nil
}

// checkEngine learns what the engine is, and checks that it can run the fleet's pods.
func (b *Backend) checkEngine(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if _, err := b.engine.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true}); err != nil {
		return b.unreachable(err)
	}
	version, err := b.engine.ServerVersion(ctx, client.ServerVersionOptions{})
	if err != nil {
		return b.unreachable(err)
	}
	if version.Os != "linux" {
		return problem.Errorf(problem.Unknown, "the Docker engine runs %s containers", version.Os).WithFix("switch it to Linux containers")
	}
	system, err := b.engine.Info(ctx, client.InfoOptions{})
	if err != nil {
		return b.unreachable(err)
	}
	b.arch, b.cpus = version.Arch, system.Info.NCPU
	if b.cfg.Network == "" {
		return nil
	}

	found, err := b.engine.NetworkInspect(ctx, b.cfg.Network, client.NetworkInspectOptions{})
	switch {
	case errdefs.IsNotFound(err):
		return problem.Errorf(problem.Unknown, "the Docker engine has no network %s", b.cfg.Network).
			WithFix("make it with docker network create, or name another with --docker-network")
	case err != nil:
		return problem.Errorf(problem.Unknown, "cannot look up the Docker network %s: %w", b.cfg.Network, err).
			WithFix("check --docker-network")
	case found.Network.Driver == "host" || found.Network.Driver == "null":
		return problem.Errorf(problem.Unknown, "the Docker network %s gives containers no address of their own", b.cfg.Network).
			WithFix("name another with --docker-network")
	}
	b.cfg.Network = found.Network.Name // it may have been an id, and containers list their networks by name
	return nil
}

func (b *Backend) platform() string { return "linux/" + b.arch }

// Close abandons the pulls in progress. Tethered pods end, and the others stay.
func (b *Backend) Close() {
	b.stop()
	b.tasks.Wait()
	_ = b.engine.Close()
	if b.agent != nil {
		_ = b.agent.file.Close()
	}
}
