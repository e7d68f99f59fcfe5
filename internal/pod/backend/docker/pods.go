package docker

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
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
		return backend.Pod{}, problem.Errorf(problem.Unknown, "the Docker backend runs only images").WithFix("give every role the same --backend")
	case b.agent == nil:
		return backend.Pod{}, problem.Errorf(problem.Unknown, "this role has no agent to put in a pod").WithFix("name one with --agent")
	}
	inherited, err := b.ensureImage(ctx, p.Spec.Container.Image)
	if err != nil {
		return backend.Pod{}, err
	}
	id, err := b.create(ctx, b.containerOf(p, name, secret, inherited))
	if err != nil {
		return backend.Pod{}, err
	}
	agentFile := client.CopyToContainerOptions{DestinationPath: backend.AgentDir, Content: b.agent.archive()}
	if _, err := b.engine.CopyToContainer(ctx, id, agentFile); err != nil {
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
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		sleep.For(detached, createGrace)
		cancel()
	})()

	created, err := b.engine.ContainerCreate(detached, options)
	if errdefs.IsInvalidArgument(err) {
		return "", problem.Errorf(problem.Unknown, "the Docker engine refuses the container: %s", causeOf(err)).
			WithFix("change the function's settings").AsPermanent()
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
		var detach func()
		if detach, err = b.tether(ctx, id); err != nil {
			return err
		}
		defer func() {
			if err != nil {
				detach()
			}
		}()
	}
	_, err = b.engine.ContainerStart(ctx, id, client.ContainerStartOptions{})
	return err
}

// tether holds a container's standard input, which the engine closes when this connection does.
func (b *Backend) tether(ctx context.Context, id string) (detach func(), err error) {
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

// removalPause is the time between two tries to remove a container that another process is removing.
const removalPause = 20 * time.Millisecond

// inspect returns a pod's container, or nil if the fleet has none.
func (b *Backend) inspect(ctx context.Context, name string) (*container.InspectResponse, error) {
	found, err := b.engine.ContainerInspect(ctx, b.containerName(name), client.ContainerInspectOptions{})
	if err != nil && !errdefs.IsNotFound(err) {
		return nil, b.failed("look up pod "+name, err)
	}
	if c := &found.Container; c.Config != nil && c.State != nil && b.owns(c.Config.Labels, c.Name) {
		return c, nil
	}
	return nil, nil
}

// owns checks the name too, since any container of an image that was committed from a pod has its labels.
func (b *Backend) owns(labels map[string]string, names ...string) bool {
	return labels[backend.LabelFleet] == b.cfg.Fleet && slices.Contains(names, "/"+b.containerName(labels[backend.LabelPod]))
}

func podOf(labels map[string]string) backend.Pod {
	return backend.Pod{
		Name: labels[backend.LabelPod], Function: labels[backend.LabelFunction], Pool: labels[backend.LabelPool],
		Secret: labels[labelToken],
	}
}

// address returns a container's address in the fleet's network.
func (b *Backend) address(networks map[string]*network.EndpointSettings) string {
	if endpoint := networks[b.cfg.Network]; endpoint != nil {
		if ip := cmp.Or(endpoint.IPAddress, endpoint.GlobalIPv6Address); ip.IsValid() {
			return netip.AddrPortFrom(ip, backend.AgentPort).String()
		}
	}
	return ""
}

// Get implements [backend.Backend].
func (b *Backend) Get(ctx context.Context, name string) (backend.Pod, error) {
	c, err := b.inspect(ctx, name)
	if err != nil {
		return backend.Pod{}, err
	}
	if c == nil {
		return backend.Gone(name), nil
	}
	pod := podOf(c.Config.Labels)
	switch status := c.State.Status; {
	case status == container.StateExited, status == container.StateDead, status == container.StateRemoving:
		pod.Exit = b.exitOf(ctx, c)
	case c.State.Running && c.NetworkSettings != nil:
		pod.Address = b.address(c.NetworkSettings.Networks)
		for _, port := range c.NetworkSettings.Ports[agentPort] {
			pod.Address = net.JoinHostPort(port.HostIP.String(), port.HostPort)
		}
	}
	return pod, nil
}

func (b *Backend) exitOf(ctx context.Context, c *container.InspectResponse) *problem.Error {
	// OOMKilled stays set after a call that the agent survived, so it counts only if a signal ended the agent.
	if c.State.OOMKilled && c.State.ExitCode >= 128 {
		return backend.OutOfMemory()
	}
	var line strings.Builder
	// Standard output is that of a function's server, and may hold secrets.
	// Not every log driver can be read, nor the log of a container that is being removed.
	if log, err := b.engine.ContainerLogs(ctx, c.ID, client.ContainerLogsOptions{ShowStderr: true, Tail: "1"}); err == nil {
		_, _ = stdcopy.StdCopy(&line, &line, io.LimitReader(log, 64<<10))
		_ = log.Close()
	}
	message := fmt.Sprintf("its agent exited with code %d: %.600s", c.State.ExitCode, strings.TrimSpace(line.String()))
	return problem.Errorf(problem.Unknown, "%s", strings.TrimSuffix(message, ": "))
}

// List implements [backend.Backend].
func (b *Backend) List(ctx context.Context) ([]backend.Pod, error) {
	ofFleet := client.Filters{}.Add("label", backend.LabelFleet+"="+b.cfg.Fleet)
	found, err := b.engine.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: ofFleet})
	if err != nil {
		return nil, b.failed("list pods", err)
	}
	var pods []backend.Pod
	for _, c := range found.Items {
		if !b.owns(c.Labels, c.Names...) {
			continue
		}
		pod := podOf(c.Labels)
		switch {
		case c.State == container.StateCreated:
		case c.State == container.StateRunning && c.NetworkSettings != nil:
			pod.Address = b.address(c.NetworkSettings.Networks)
			for _, port := range c.Ports {
				if port.PrivatePort == backend.AgentPort && port.PublicPort != 0 {
					pod.Address = netip.AddrPortFrom(port.IP, port.PublicPort).String()
				}
			}
		default:
			if pod, err = b.Get(ctx, pod.Name); err != nil {
				return nil, err
			}
		}
		pods = append(pods, pod)
	}
	return pods, nil
}

// Delete implements [backend.Backend].
func (b *Backend) Delete(ctx context.Context, name string) error {
	c, err := b.inspect(ctx, name)
	if err != nil || c == nil {
		return err
	}
	remove := func() (client.ContainerRemoveResult, error) {
		result, err := b.engine.ContainerRemove(ctx, c.ID, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		if !errdefs.IsConflict(err) { // a conflict is a removal in progress, which may yet fail
			err = backoff.Permanent(err)
		}
		return result, err
	}
	_, err = backoff.Retry(ctx, remove, backoff.WithBackOff(backoff.NewConstantBackOff(removalPause)), backoff.WithMaxElapsedTime(answerTimeout))
	if err != nil && !errdefs.IsNotFound(err) {
		return b.failed("delete pod "+name, err)
	}
	return nil
}
