package docker

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	corev1 "k8s.io/api/core/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

const (
	// labelToken repeats the pod's secret, so that List needs no request for each container. Whoever can read a label
	// can read the environment too.
	labelToken    = backend.LabelPrefix + "token"
	composePrefix = "com.docker.compose."
	// pidsLimit counts threads too. It stops a runaway function, and leaves room for a JVM in each slot.
	pidsLimit = 4096
)

// The engine, or the kernel, refuses values beyond these.
const (
	minReservation       = 6 << 20
	minMilliCPUs         = 10
	minShares, maxShares = 2, 1 << 18
)

var agentPort = network.MustParsePort(strconv.Itoa(backend.AgentPort))

// containerName has a hash of the fleet's name, which may hold characters that a container's may not.
func (b *Backend) containerName(pod string) string {
	fleet := sha256.Sum256([]byte(b.cfg.Fleet))
	return fmt.Sprintf("fnfleet-%s-%x", pod, fleet[:6])
}

// containerOf describes a pod's container. inherited are the labels of its image.
func (b *Backend) containerOf(p *pool.Pool, name, secret string, inherited map[string]string) client.ContainerCreateOptions {
	c := p.Spec.Container
	own := cmp.Or(c.Settings.SecurityContext, &corev1.SecurityContext{})
	shared := cmp.Or(c.Settings.PodSecurityContext, &corev1.PodSecurityContext{})
	uid, gid := backend.UserOf(c.User)

	config := &container.Config{
		Image: c.Image,
		// With an entrypoint, the image's Cmd is not inherited.
		Entrypoint:  slices.Concat([]string{backend.AgentPath}, b.cfg.Agent[1:], []string{fmt.Sprint("--listen=:", backend.AgentPort)}),
		User:        fmt.Sprintf("%d:%d", *cmp.Or(own.RunAsUser, shared.RunAsUser, &uid), *cmp.Or(own.RunAsGroup, shared.RunAsGroup, &gid)),
		Labels:      b.labelsOf(p, name, secret, inherited),
		Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
		StopSignal:  "SIGTERM", // the image's is meant for its own program
	}
	for _, v := range c.Env {
		config.Env = append(config.Env, v.Name+"="+v.Value)
	}
	config.Env = append(config.Env, agent.TokenVariable+"="+secret)
	host := &container.HostConfig{
		// A bind mount would name a path of the engine's machine, which this process may not see.
		Mounts: []mount.Mount{{Type: mount.TypeVolume, Target: backend.AgentDir, VolumeOptions: &mount.VolumeOptions{
			NoCopy: true, // or the image could choose the folder's owner
			Labels: map[string]string{backend.LabelFleet: b.cfg.Fleet, backend.LabelPod: name},
		}}},
		NetworkMode:    container.NetworkMode(b.cfg.Network),
		RestartPolicy:  container.RestartPolicy{Name: container.RestartPolicyDisabled},
		CapDrop:        []string{"ALL"},
		SecurityOpt:    []string{"no-new-privileges"},
		GroupAdd:       groupsOf(shared),
		ReadonlyRootfs: isTrue(own.ReadOnlyRootFilesystem),
		Runtime:        c.Settings.RuntimeClassName,
		Resources:      resourcesOf(c.Settings.Resources, b.cpus),
	}
	host.Tmpfs = map[string]string{}
	for _, dir := range backend.ScratchDirs(c, host.ReadonlyRootfs) {
		host.Tmpfs[dir] = "exec,mode=1777"
	}
	if b.cfg.Network == "" {
		config.ExposedPorts = network.PortSet{agentPort: {}}
		host.PortBindings = network.PortMap{agentPort: {{HostIP: netip.AddrFrom4([4]byte{127, 0, 0, 1})}}}
	}
	if b.cfg.Tethered {
		config.Entrypoint = append(config.Entrypoint, "--tethered")
		config.AttachStdin, config.OpenStdin, config.StdinOnce, host.AutoRemove = true, true, true, true
	}
	return client.ContainerCreateOptions{Name: b.containerName(name), Config: config, HostConfig: host}
}

func (b *Backend) labelsOf(p *pool.Pool, name, secret string, inherited map[string]string) map[string]string {
	labels := map[string]string{
		backend.LabelFleet: b.cfg.Fleet, backend.LabelPod: name, backend.LabelPool: p.ID, backend.LabelFunction: p.Spec.Function,
		labelToken: secret,
	}
	for key, value := range p.Spec.Container.Settings.PodLabels {
		if !strings.HasPrefix(key, backend.LabelPrefix) && !strings.HasPrefix(key, composePrefix) {
			labels[key] = value
		}
	}
	// Compose would take the container for one of the project that built its image. An inherited label
	// cannot be removed, only emptied.
	for key := range inherited {
		if strings.HasPrefix(key, composePrefix) {
			labels[key] = ""
		}
	}
	return labels
}

// groupsOf includes fsGroup, as Kubernetes does.
func groupsOf(shared *corev1.PodSecurityContext) (groups []string) {
	for _, gid := range shared.SupplementalGroups {
		groups = append(groups, fmt.Sprint(gid))
	}
	if shared.FSGroup != nil {
		groups = append(groups, fmt.Sprint(*shared.FSGroup))
	}
	return groups
}

// resourcesOf converts as the kubelet does. For Docker as for Kubernetes, a limit of 0 means none.
func resourcesOf(settings v1alpha1.Resources, cpus int) container.Resources {
	want := backend.Resources(settings)
	r := container.Resources{
		Memory:     want.Limits.Memory().Value(),
		MemorySwap: want.Limits.Memory().Value(), // it includes Memory
		CPUShares:  min(max(want.Requests.Cpu().MilliValue()*1024/1000, minShares), maxShares),
		PidsLimit:  new(int64(pidsLimit)),
	}
	if request := want.Requests.Memory().Value(); request > 0 {
		r.MemoryReservation = max(request, minReservation)
	}
	if limit := want.Limits.Cpu().MilliValue(); limit > 0 {
		r.NanoCPUs = min(max(limit, minMilliCPUs), int64(cpus)*1000) * 1e6
	}
	return r
}

func isTrue(flag *bool) bool { return flag != nil && *flag }

// Prepare implements [backend.Info].
func (b *Backend) Prepare(c *pool.Container) error {
	foldOverrides(c)
	if field := unsupported(c); field != "" {
		return problem.Errorf(problem.Unknown, "spec.%s needs --backend kubernetes", field).WithFix("remove it, or run the function there")
	}
	c.Platform = b.platform()
	return nil
}

// foldOverrides makes ordinary settings of overrides, as there is no template whose parts they could replace.
func foldOverrides(c *pool.Container) {
	s := &c.Settings
	if s.TemplateOverrides == nil {
		return
	}
	o := s.TemplateOverrides.Container
	s.PodSecurityContext = cmp.Or(s.PodSecurityContext, s.TemplateOverrides.SecurityContext)
	s.Resources = backend.Resources(v1alpha1.Resources(o.Resources), s.Resources)
	s.EnvFrom, c.Env = slices.Concat(o.EnvFrom, s.EnvFrom), slices.Concat(o.Env, c.Env)
}

// unsupported names a setting without which the function would behave otherwise, if there is one.
func unsupported(c *pool.Container) string {
	own := cmp.Or(c.Settings.SecurityContext, &corev1.SecurityContext{})
	shared := cmp.Or(c.Settings.PodSecurityContext, &corev1.PodSecurityContext{})
	lookedUp := slices.IndexFunc(c.Env, func(v corev1.EnvVar) bool { return v.ValueFrom != nil })
	switch {
	case len(c.Settings.EnvFrom) > 0:
		return "envFrom"
	case lookedUp >= 0:
		return "env[" + c.Env[lookedUp].Name + "].valueFrom"
	case len(c.Settings.Mounts) > 0:
		return "mounts"
	case c.Settings.PodTemplate != "":
		return "podTemplate"
	case isTrue(own.Privileged):
		return "securityContext.privileged"
	case own.Capabilities != nil && len(own.Capabilities.Add) > 0:
		return "securityContext.capabilities.add"
	case isTrue(own.AllowPrivilegeEscalation):
		return "securityContext.allowPrivilegeEscalation"
	case len(shared.Sysctls) > 0:
		return "podSecurityContext.sysctls"
	}
	return cmp.Or(
		nodeProfile("securityContext", own.SeccompProfile, own.AppArmorProfile),
		nodeProfile("podSecurityContext", shared.SeccompProfile, shared.AppArmorProfile),
	)
}

// nodeProfile names a profile that a cluster's nodes have. Without it the function would be less confined.
func nodeProfile(parent string, seccomp *corev1.SeccompProfile, appArmor *corev1.AppArmorProfile) string {
	switch {
	case seccomp != nil && seccomp.LocalhostProfile != nil:
		return parent + ".seccompProfile.localhostProfile"
	case appArmor != nil && appArmor.LocalhostProfile != nil:
		return parent + ".appArmorProfile.localhostProfile"
	}
	return ""
}

// Keychains implements [backend.Info]. Pods pull with the Docker config alone.
func (*Backend) Keychains(context.Context, *v1alpha1.PodSettings) ([]authn.Keychain, error) {
	return nil, nil
}
