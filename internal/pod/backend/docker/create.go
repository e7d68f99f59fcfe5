package docker

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// createGrace is how long the request for a container may outlast its caller's context.
const createGrace = 5 * time.Second

// Create implements [backend.Backend].
func (b *Backend) Create(ctx context.Context, p *pool.Pool, name, secret string) (backend.Pod, error) {
	switch {
	case p.Spec.Container == nil:
		return backend.Pod{}, errors.New("the Docker backend runs only images; give every role the same --backend")
	case b.agent == nil:
		return backend.Pod{}, errors.New("this role has no agent to put in a pod; name one with --agent")
	}
	inherited, err := b.obtain(ctx, p.Spec.Container.Image)
	if err != nil {
		return backend.Pod{}, err
	}
	id, err := b.create(ctx, b.containerOf(p, name, secret, inherited))
	if err != nil {
		return backend.Pod{}, err
	}
	if _, err := b.engine.CopyToContainer(ctx, id, client.CopyToContainerOptions{DestinationPath: backend.AgentDir, Content: b.agent.archive()}); err != nil {
		return backend.Pod{}, b.failed("copy the agent into the container", err)
	}
	if err := b.start(ctx, id); err != nil {
		return backend.Pod{}, b.failed("start the container", err)
	}
	return b.Get(ctx, name)
}

func (b *Backend) create(ctx context.Context, options client.ContainerCreateOptions) (id string, err error) {
	// The engine completes a request that is broken off, and the container would appear after the
	// caller has deleted it.
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		sleep.For(patient, createGrace)
		cancel()
	})()

	created, err := b.engine.ContainerCreate(patient, options)
	if errdefs.IsInvalidArgument(err) {
		return "", problem.Errorf(problem.Unknown, "the Docker engine refuses the container: %s", causeOf(err)).WithFix("change the function's settings").AsPermanent()
	}
	if err != nil {
		return "", b.failed("create the container", err)
	}
	for _, warning := range created.Warnings {
		b.cfg.Log.Warn("the Docker engine warns of a container", "container", options.Name, "warning", warning)
	}
	return created.ID, nil
}

func (b *Backend) start(ctx context.Context, id string) (err error) {
	if b.cfg.Tethered {
		var cut func()
		if cut, err = b.tether(ctx, id); err != nil {
			return err
		}
		defer func() {
			if err != nil {
				cut()
			}
		}()
	}
	_, err = b.engine.ContainerStart(ctx, id, client.ContainerStartOptions{})
	return err
}

// tether holds a container's standard input, which the engine closes when this connection does.
func (b *Backend) tether(ctx context.Context, id string) (cut func(), err error) {
	// Only with an output attached does the engine hang up when the container ends.
	attached, err := b.engine.ContainerAttach(ctx, id, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true})
	if err != nil {
		return nil, err
	}
	b.tasks.Go(func() {
		defer attached.Close()
		defer context.AfterFunc(b.ctx, attached.Close)()
		_, _ = io.Copy(io.Discard, attached.Reader)
	})
	return attached.Close, nil
}
