package kubernetes

import (
	"cmp"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
)

// takeOwn removes from a template the two containers that the fleet completes, and returns them with their
// overrides applied. Either is empty if the template has none.
func takeOwn(spec *corev1.PodSpec, overrides *v1alpha1.TemplateOverrides) (function, installer corev1.Container) {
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
