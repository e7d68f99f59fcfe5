package fission

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
)

const useTemplate = "is not honoured; put it in a PodTemplate, and name that in podTemplate after fnfleet convert"

// podMeta gives the pods an object's labels and annotations.
func (c *conversion) podMeta(top definition.Field, meta *metav1.ObjectMeta) {
	c.From("spec.podLabels", top.At("metadata.labels"))
	c.From("spec.podAnnotations", top.At("metadata.annotations"))
	c.spec.PodLabels, c.spec.PodAnnotations = meta.Labels, annotationsOf(meta)
}

// pod converts a podspec. own is the name of the function's container in it.
func (c *conversion) pod(field definition.Field, pod *corev1.PodSpec, own string) error {
	field.NoteOthers(pod, useTemplate, "containers", "volumes", "imagePullSecrets", "terminationGracePeriodSeconds",
		"serviceAccountName", "automountServiceAccountToken", "securityContext",
		"nodeSelector", "tolerations", "affinity", "topologySpreadConstraints", "priorityClassName", "runtimeClassName")
	s := c.spec
	c.From("spec.serviceAccountName", field.At("serviceAccountName"))
	definition.CopyPodSettings(&s.PodSettings, pod)
	if grace := pod.TerminationGracePeriodSeconds; grace != nil {
		c.From("spec.gracePeriod", field.At("terminationGracePeriodSeconds"))
		s.GracePeriod = seconds(*grace)
	}
	for i, secret := range pod.ImagePullSecrets {
		c.addPullSecret(field.At("imagePullSecrets[%d]", i), secret.Name)
	}
	for i, volume := range pod.Volumes {
		switch at := field.At("volumes[%d]", i); {
		case volume.Secret != nil:
			at.At("secret").NoteOthers(volume.Secret, useTemplate, "secretName", "items")
		case volume.ConfigMap != nil:
			at.At("configMap").NoteOthers(volume.ConfigMap, useTemplate, "name", "items")
		default:
			at.Notef(useTemplate)
		}
		_, items := objectOf(volume)
		if slices.ContainsFunc(items, func(item corev1.KeyToPath) bool { return item.Mode != nil }) {
			field.At("volumes[%d]", i).Notef("gives a file a mode, which %s", useTemplate)
		}
	}
	for i := range pod.Containers {
		if at := field.At("containers[%d]", i); pod.Containers[i].Name != own {
			at.Notef("is a sidecar, which %s", useTemplate)
		} else if err := c.container(at, &pod.Containers[i], pod.Volumes); err != nil {
			return err
		}
	}
	return nil
}

// container applies a container's settings over those that the function has so far.
func (c *conversion) container(field definition.Field, given *corev1.Container, volumes []corev1.Volume) error {
	honoured := []string{"name", "image", "command", "args", "workingDir", "env", "envFrom", "resources", "securityContext", "volumeMounts"}
	if c.executor == container {
		honoured = append(honoured, "ports")
	}
	probes := []string{"livenessProbe", "readinessProbe", "startupProbe"}
	field.NoteOthers(given, useTemplate, slices.Concat(honoured, probes, []string{"imagePullPolicy"})...)
	for i, probe := range []*corev1.Probe{given.LivenessProbe, given.ReadinessProbe, given.StartupProbe} {
		if probe != nil {
			field.At("%s", probes[i]).Notef(
				"is not honoured, as the fleet's agent watches the server; have it listen only once it is ready, and exit when it is broken")
		}
	}
	if given.ImagePullPolicy != "" {
		field.At("imagePullPolicy").Notef("is not honoured, as the fleet follows the tag and runs its digest; push the image to a registry")
	}

	s := c.spec
	if given.Image != "" {
		c.From("spec.image", field.At("image"))
		s.Image = given.Image
	}
	if given.WorkingDir != "" {
		c.From("spec.workingDir", field.At("workingDir"))
		s.WorkingDir = given.WorkingDir
	}
	s.SecurityContext = cmp.Or(given.SecurityContext, s.SecurityContext)
	for i, from := range given.EnvFrom {
		c.addEnvFrom(field.At("envFrom[%d]", i), from)
	}
	for i, m := range given.VolumeMounts {
		c.mountVolume(field.At("volumeMounts[%d]", i), m, volumes)
	}
	return cmp.Or(
		c.env.Add(field.At("env"), given.Env),
		c.appendExpanded(&s.Command, field.At("command"), given.Command),
		c.appendExpanded(&s.Args, field.At("args"), given.Args),
		c.overrideResources(&s.Resources, "spec.resources", field.At("resources"), given.Resources),
	)
}

func (c *conversion) appendExpanded(to *[]string, field definition.Field, words []string) error {
	for i, word := range words {
		expanded, err := c.env.Expand(field.Item(i), word)
		if err != nil {
			return err
		}
		*to = append(*to, expanded)
	}
	return nil
}

// objectOf returns a mount of the volume's Secret or ConfigMap, or else an empty one, and the keys that it picks.
func objectOf(volume corev1.Volume) (v1alpha1.Mount, []corev1.KeyToPath) {
	switch {
	case volume.Secret != nil:
		return v1alpha1.Mount{Secret: volume.Secret.SecretName}, volume.Secret.Items
	case volume.ConfigMap != nil:
		return v1alpha1.Mount{ConfigMap: volume.ConfigMap.Name}, volume.ConfigMap.Items
	}
	return v1alpha1.Mount{}, nil
}

func (c *conversion) mountVolume(field definition.Field, m corev1.VolumeMount, volumes []corev1.Volume) {
	var (
		mount v1alpha1.Mount
		items []corev1.KeyToPath
	)
	if i := slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Name == m.Name }); i >= 0 {
		mount, items = objectOf(volumes[i])
	}
	if mount == (v1alpha1.Mount{}) {
		field.Notef("is not of a Secret or a ConfigMap, so it %s", useTemplate)
		return
	}
	field.NoteOthers(m, useTemplate, "name", "mountPath", "subPath", "readOnly")
	if len(items) == 0 {
		mount.Path, mount.Key = m.MountPath, m.SubPath
		c.addMount(field, mount)
		return
	}
	before := len(c.spec.Mounts)
	subPath := strings.TrimSuffix(path.Join("/", m.SubPath), "/") + "/"
	for _, item := range items {
		if below, picked := strings.CutPrefix(path.Join("/", item.Path)+"/", subPath); picked {
			mount.Path, mount.Key = path.Join(m.MountPath, below), item.Key
			c.addMount(field, mount)
		}
	}
	if len(c.spec.Mounts) == before {
		field.At("subPath").Notef("picks none of the volume's items, so nothing is mounted; correct it")
	}
}

func (c *conversion) addMount(origin definition.Field, mount v1alpha1.Mount) {
	if !slices.Contains(c.spec.Mounts, mount) {
		c.From(fmt.Sprintf("spec.mounts[%d]", len(c.spec.Mounts)), origin)
		c.spec.Mounts = append(c.spec.Mounts, mount)
	}
}

func (c *conversion) addEnvFrom(origin definition.Field, from corev1.EnvFromSource) {
	c.From(fmt.Sprintf("spec.envFrom[%d]", len(c.spec.EnvFrom)), origin)
	c.spec.EnvFrom = append(c.spec.EnvFrom, from)
}

func (c *conversion) addPullSecret(origin definition.Field, name string) {
	if secret := (corev1.LocalObjectReference{Name: name}); name != "" && !slices.Contains(c.spec.ImagePullSecrets, secret) {
		c.From(fmt.Sprintf("spec.imagePullSecrets[%d]", len(c.spec.ImagePullSecrets)), origin)
		c.spec.ImagePullSecrets = append(c.spec.ImagePullSecrets, secret)
	}
}
