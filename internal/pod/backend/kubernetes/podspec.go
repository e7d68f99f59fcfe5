package kubernetes

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

const (
	functionContainer = "function"
	// agentName names the init container that installs the agent, and the volume that it fills.
	agentName = "fnfleet-agent"
	// agentInImage is where the fleet's own image has the agent.
	agentInImage = "/usr/local/bin/fnfleet-agent"
)

// newPod lays a function's settings over a template, and fills the gaps with defaults that pass the
// restricted Pod Security level. The function's container comes first. The pod has no name yet.
func (b *Backend) newPod(template *corev1.PodTemplateSpec, c *pool.Container, secret string) *corev1.Pod {
	template, s := template.DeepCopy(), &c.Settings
	pod := &corev1.Pod{Spec: template.Spec}
	pod.Labels = merged(template.Labels, s.PodLabels, map[string]string{backend.LabelFleet: b.fleet})
	pod.Annotations = merged(map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}, template.Annotations, s.PodAnnotations)

	spec := &pod.Spec
	function, given := extractFleetContainers(spec, s.TemplateOverrides)
	volumes, mounts := volumesOf(s.Mounts)
	setFunction(&function, c, secret, mounts)
	spec.Volumes = append(append(spec.Volumes, volumes...), emptyDir(agentName))

	installer := corev1.Container{
		Name:            agentName,
		Image:           b.agentImage,
		ImagePullPolicy: corev1.PullIfNotPresent,
		Command:         []string{agentInImage, "--install", backend.AgentPath},
		VolumeMounts:    []corev1.VolumeMount{{Name: agentName, MountPath: backend.AgentDir}},
		Env:             given.Env,
		EnvFrom:         given.EnvFrom,
		Resources:       function.Resources, // a pod is charged the larger of the two, and a quota may demand both
		SecurityContext: restricted(backend.DefaultUser, backend.DefaultUser),
	}
	if own := given.Resources; len(own.Requests)+len(own.Limits) > 0 {
		resources := backend.Resources(v1alpha1.Resources{Requests: own.Requests, Limits: own.Limits})
		installer.Resources = corev1.ResourceRequirements{Requests: resources.Requests, Limits: resources.Limits}
	}
	b.setSecurity(spec, &function, &installer, c)
	addScratch(spec, &function, c)
	spec.InitContainers = append(spec.InitContainers, installer)
	spec.Containers = slices.Insert(spec.Containers, 0, function)

	setPlacement(spec, c)
	spec.ImagePullSecrets = b.pullSecrets(spec, s)
	spec.ServiceAccountName, spec.DeprecatedServiceAccount = cmp.Or(s.ServiceAccountName, spec.ServiceAccountName), ""
	hasAccount := spec.ServiceAccountName != ""
	spec.AutomountServiceAccountToken = cmp.Or(s.AutomountServiceAccountToken, spec.AutomountServiceAccountToken, &hasAccount)
	if s.GracePeriod != nil {
		spec.TerminationGracePeriodSeconds = new(int64(math.Ceil(s.GracePeriod.Seconds())))
	}
	spec.EnableServiceLinks = new(false)
	spec.RestartPolicy = corev1.RestartPolicyNever // an agent that starts again has forgotten its function
	return pod
}

func setFunction(function *corev1.Container, c *pool.Container, secret string, mounts []corev1.VolumeMount) {
	function.Name, function.Image = functionContainer, c.Image
	function.ImagePullPolicy = corev1.PullIfNotPresent // it is a digest
	function.Command, function.Args = []string{backend.AgentPath, fmt.Sprintf("--listen=:%d", backend.AgentPort)}, nil
	// A probe that a busy function starves would cost it its call.
	function.StartupProbe, function.ReadinessProbe, function.LivenessProbe = nil, nil, nil
	function.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError

	function.EnvFrom = append(function.EnvFrom, c.Settings.EnvFrom...)
	function.Env = overlay(function.Env, append(slices.Clone(c.Env), corev1.EnvVar{Name: agent.TokenVariable, Value: secret}),
		func(v corev1.EnvVar) string { return v.Name })
	mounts = append(mounts, corev1.VolumeMount{Name: agentName, MountPath: backend.AgentDir, ReadOnly: true})
	function.VolumeMounts = overlay(function.VolumeMounts, mounts, func(m corev1.VolumeMount) string { return path.Clean(m.MountPath) })

	ofTemplate := v1alpha1.Resources{Requests: function.Resources.Requests, Limits: function.Resources.Limits}
	resources := backend.Resources(ofTemplate, c.Settings.Resources)
	function.Resources.Requests, function.Resources.Limits = resources.Requests, resources.Limits
}

// addScratch leaves a folder alone that the template or the function has a volume for.
func addScratch(spec *corev1.PodSpec, function *corev1.Container, c *pool.Container) {
	readOnly := function.SecurityContext.ReadOnlyRootFilesystem
	for i, dir := range backend.ScratchDirs(c, readOnly != nil && *readOnly) {
		if !slices.ContainsFunc(function.VolumeMounts, func(m corev1.VolumeMount) bool { return path.Clean(m.MountPath) == dir }) {
			name := fmt.Sprint("fnfleet-scratch-", i)
			spec.Volumes = append(spec.Volumes, emptyDir(name))
			function.VolumeMounts = append(function.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: dir})
		}
	}
}

func emptyDir(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
}

func volumesOf(mounts []v1alpha1.Mount) (volumes []corev1.Volume, volumeMounts []corev1.VolumeMount) {
	for i, m := range mounts {
		volume := corev1.Volume{Name: fmt.Sprint("fnfleet-mount-", i)}
		var items []corev1.KeyToPath
		if m.Key != "" {
			items = []corev1.KeyToPath{{Key: m.Key, Path: m.Key}} // so that a missing key is an error, and not an empty folder
		}
		if m.Secret != "" {
			volume.Secret = &corev1.SecretVolumeSource{SecretName: m.Secret, Items: items}
		} else {
			volume.ConfigMap = &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: m.ConfigMap}, Items: items}
		}
		volumes = append(volumes, volume)
		volumeMounts = append(volumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: m.Path, SubPath: m.Key, ReadOnly: true})
	}
	return volumes, volumeMounts
}

func restricted(uid, gid int64) *corev1.SecurityContext {
	return &corev1.SecurityContext{
		RunAsUser:                &uid,
		RunAsGroup:               &gid,
		AllowPrivilegeEscalation: new(false),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
}

// setSecurity sets the security contexts. A default gives way to a setting that it would contradict.
func (b *Backend) setSecurity(spec *corev1.PodSpec, function, installer *corev1.Container, c *pool.Container) {
	pod := layered(&corev1.PodSecurityContext{SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}},
		spec.SecurityContext, c.Settings.PodSecurityContext)
	given := layered(&corev1.SecurityContext{}, function.SecurityContext, c.Settings.SecurityContext)

	uid, gid := backend.UserOf(c.User)
	defaults := restricted(*cmp.Or(pod.RunAsUser, &uid), *cmp.Or(pod.RunAsGroup, &gid))
	if b.ImageUser {
		defaults.RunAsUser, defaults.RunAsGroup = pod.RunAsUser, pod.RunAsGroup
	}
	if given.Privileged != nil && *given.Privileged {
		defaults.AllowPrivilegeEscalation, defaults.Capabilities = nil, nil
	}
	function.SecurityContext = layered(defaults, given)
	if user := function.SecurityContext.RunAsUser; user != nil && *user != 0 {
		pod.RunAsNonRoot = cmp.Or(pod.RunAsNonRoot, new(true))
		// The installer runs as the function's user, whom a cluster that restricts users must allow anyway.
		installer.SecurityContext = restricted(*user, *cmp.Or(function.SecurityContext.RunAsGroup, &gid))
	}
	installer.SecurityContext.ReadOnlyRootFilesystem = new(true)
	spec.SecurityContext = pod
}

func setPlacement(spec *corev1.PodSpec, c *pool.Container) {
	s := &c.Settings
	spec.NodeSelector = merged(spec.NodeSelector, s.NodeSelector,
		map[string]string{corev1.LabelOSStable: path.Dir(c.Platform), corev1.LabelArchStable: path.Base(c.Platform)})
	spec.Tolerations = append(spec.Tolerations, s.Tolerations...)
	spec.Affinity = cmp.Or(s.Affinity, spec.Affinity)
	spec.TopologySpreadConstraints = overlay(spec.TopologySpreadConstraints, s.TopologySpreadConstraints,
		func(t corev1.TopologySpreadConstraint) string { return t.TopologyKey })
	spec.PriorityClassName = cmp.Or(s.PriorityClassName, spec.PriorityClassName)
	if s.RuntimeClassName != "" {
		spec.RuntimeClassName = new(s.RuntimeClassName)
	}
}

func merged[V any](layers ...map[string]V) map[string]V {
	all := map[string]V{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	return all
}

// overlay adds items to base. One whose key is there already takes that place.
func overlay[T any](base, items []T, key func(T) string) []T {
	for _, item := range items {
		if i := slices.IndexFunc(base, func(other T) bool { return key(other) == key(item) }); i >= 0 {
			base[i] = item
		} else {
			base = append(base, item)
		}
	}
	return base
}

// layered sets in base each field that a layer has.
func layered[T any](base *T, layers ...*T) *T {
	for _, layer := range layers {
		encoded, _ := json.Marshal(layer) // these are Kubernetes' types, and nil changes nothing
		_ = json.Unmarshal(encoded, base)
	}
	return base
}

// extractFleetContainers removes from a template the two containers that the fleet completes, and returns them with their
// overrides applied. Either is empty if the template has none.
func extractFleetContainers(spec *corev1.PodSpec, overrides *v1alpha1.TemplateOverrides) (function, installer corev1.Container) {
	if len(spec.Containers) > 0 {
		i := max(0, slices.IndexFunc(spec.Containers, func(c corev1.Container) bool { return c.Name == functionContainer }))
		function = spec.Containers[i]
		spec.Containers = slices.Delete(spec.Containers, i, i+1)
	}
	if len(spec.InitContainers) > 0 && installsCommand(spec.InitContainers[0], function) {
		installer, spec.InitContainers = spec.InitContainers[0], spec.InitContainers[1:]
	}
	if overrides != nil {
		spec.SecurityContext = cmp.Or(overrides.SecurityContext, spec.SecurityContext)
		override(&function, overrides.Container.DeepCopy())
		override(&installer, overrides.InitContainer.DeepCopy())
	}
	return function, installer
}

// installsCommand reports whether init writes to the volume that the function's command is in. A template
// that was made for another runner brings its server in that way, and the agent replaces both.
func installsCommand(init, function corev1.Container) bool {
	return len(function.Command) > 0 && slices.ContainsFunc(function.VolumeMounts, func(read corev1.VolumeMount) bool {
		return strings.HasPrefix(function.Command[0], path.Clean(read.MountPath)+"/") &&
			slices.ContainsFunc(init.VolumeMounts, func(written corev1.VolumeMount) bool { return written.Name == read.Name && !written.ReadOnly })
	})
}

func override(c *corev1.Container, o *v1alpha1.ContainerOverrides) {
	if o.Resources.Requests != nil {
		c.Resources.Requests = o.Resources.Requests
	}
	if o.Resources.Limits != nil {
		c.Resources.Limits = o.Resources.Limits
	}
	if o.Env != nil {
		c.Env = o.Env
	}
	if o.EnvFrom != nil {
		c.EnvFrom = o.EnvFrom
	}
}
