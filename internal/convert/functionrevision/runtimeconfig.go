package functionrevision

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
)

// These names are Crossplane's.
const (
	defaultRuntime   = "default"
	runtimeContainer = "package-runtime"
)

// RuntimeConfig is a DeploymentRuntimeConfig.
type RuntimeConfig struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		DeploymentTemplate struct {
			Spec struct {
				// It is decoded on use, so that a bad value stops only the functions that have it.
				Template json.RawMessage `json:"template"`
			} `json:"spec"`
		} `json:"deploymentTemplate"`
		ServiceAccountTemplate struct {
			Metadata reference `json:"metadata"`
		} `json:"serviceAccountTemplate"`
	} `json:"spec"`
}

func (s Settings) runtime(name string) (*RuntimeConfig, error) {
	if i := slices.IndexFunc(s.Runtimes, func(c *RuntimeConfig) bool { return c.Name == name }); i >= 0 {
		return s.Runtimes[i], nil
	}
	if name != defaultRuntime {
		return nil, fmt.Errorf("there is no DeploymentRuntimeConfig %s; create it, or name another", name)
	}
	return &RuntimeConfig{}, nil
}

// applyTo carries the pod's template over. It returns the parts that a function's spec has no field for.
func (c *RuntimeConfig) applyTo(s *v1alpha1.FunctionSpec) (leftOut []string, err error) {
	var template corev1.PodTemplateSpec
	if raw := c.Spec.DeploymentTemplate.Spec.Template; raw != nil {
		if err := json.Unmarshal(raw, &template); err != nil {
			return nil, fmt.Errorf("cannot read the DeploymentRuntimeConfig %s: %w; correct that value", c.Name, err)
		}
	}
	pod := &template.Spec
	s.PodSettings = v1alpha1.PodSettings{
		PodLabels: template.Labels, PodAnnotations: template.Annotations,
		ServiceAccountName:           cmp.Or(pod.ServiceAccountName, c.Spec.ServiceAccountTemplate.Metadata.Name),
		AutomountServiceAccountToken: pod.AutomountServiceAccountToken,
		ImagePullSecrets:             pod.ImagePullSecrets, PodSecurityContext: pod.SecurityContext,
		NodeSelector: pod.NodeSelector, Tolerations: pod.Tolerations, Affinity: pod.Affinity,
		TopologySpreadConstraints: pod.TopologySpreadConstraints,
		PriorityClassName:         pod.PriorityClassName, RuntimeClassName: *cmp.Or(pod.RuntimeClassName, new("")),
	}
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		if container.Name == runtimeContainer {
			leftOut = append(leftOut, applyContainer(s, container, pod.Volumes)...)
		} else {
			leftOut = append(leftOut, "the container "+container.Name)
		}
	}
	if pod.HostNetwork || len(pod.HostAliases) > 0 || pod.DNSConfig != nil {
		leftOut = append(leftOut, "hostNetwork, hostAliases or dnsConfig")
	}
	return leftOut, nil
}

func applyContainer(s *v1alpha1.FunctionSpec, c corev1.Container, volumes []corev1.Volume) (leftOut []string) {
	s.Image, s.Command, s.Args, s.WorkingDir = cmp.Or(c.Image, s.Image), c.Command, c.Args, c.WorkingDir
	s.EnvFrom, s.SecurityContext = c.EnvFrom, c.SecurityContext
	s.Resources = v1alpha1.Resources{Requests: c.Resources.Requests, Limits: c.Resources.Limits}
	for _, v := range c.Env {
		s.Env = append(s.Env, v1alpha1.EnvVar(v))
	}
	for _, m := range c.VolumeMounts {
		var source corev1.VolumeSource
		if i := slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Name == m.Name }); i >= 0 {
			source = volumes[i].VolumeSource
		}
		switch {
		case source.Secret != nil && len(source.Secret.Items) == 0:
			s.Mounts = append(s.Mounts, v1alpha1.Mount{Path: m.MountPath, Key: m.SubPath, Secret: source.Secret.SecretName})
		case source.ConfigMap != nil && len(source.ConfigMap.Items) == 0:
			s.Mounts = append(s.Mounts, v1alpha1.Mount{Path: m.MountPath, Key: m.SubPath, ConfigMap: source.ConfigMap.Name})
		default:
			leftOut = append(leftOut, "the volume "+m.Name)
		}
	}
	return leftOut
}
