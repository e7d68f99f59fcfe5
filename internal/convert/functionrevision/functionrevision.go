// Package functionrevision translates the active revision of one of Crossplane's Functions into a function.
// It does not talk to a cluster: scheduler/controller does. The code that runs the function does not know its origin.
package functionrevision

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

const (
	// LabelPackage holds the name of a revision's Function.
	LabelPackage = "pkg.crossplane.io/package"
	// AnnotationSpec holds, on a Function, fields of the fleet's spec as YAML.
	AnnotationSpec = "fnfleet.dev/spec"

	// reconcileTimeout is Crossplane's, and so the longest that it waits for a call.
	reconcileTimeout = 2 * time.Minute
)

// ErrPending is for a revision that must not run yet. Crossplane may still rewrite its image, or refuse its signature.
var ErrPending error = problem.Errorf(problem.Unavailable, "Crossplane has not found the revision healthy yet").
	WithFix("see its condition RevisionHealthy")

// These types hold as much of Crossplane's objects as a runtime reads.

type reference struct {
	Name string `json:"name"`
}

// Function is an installed package.
type Function struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		// This is read from the Function, because Crossplane copies it only to revisions that it runs itself.
		RuntimeConfigRef reference `json:"runtimeConfigRef"`
	} `json:"spec"`
}

// Revision is one version of a [Function].
type Revision struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		DesiredState       string                        `json:"desiredState"`
		Image              string                        `json:"image"`
		Revision           int64                         `json:"revision"`
		PackagePullSecrets []corev1.LocalObjectReference `json:"packagePullSecrets"`
	} `json:"spec"`
	Status struct {
		Conditions          []metav1.Condition `json:"conditions"`
		Endpoint            string             `json:"endpoint"`
		ResolvedImage       string             `json:"resolvedImage"`
		TLSServerSecretName string             `json:"tlsServerSecretName"`
	} `json:"status"`
}

// ImageConfig gives settings to the images of some prefixes.
type ImageConfig struct {
	Spec struct {
		MatchImages []struct {
			Prefix string `json:"prefix"`
		} `json:"matchImages"`
		Registry struct {
			Authentication struct {
				PullSecretRef reference `json:"pullSecretRef"`
			} `json:"authentication"`
		} `json:"registry"`
		Runtime struct {
			ConfigRef reference `json:"configRef"`
		} `json:"runtime"`
	} `json:"spec"`
}

// Active returns the revision that Crossplane calls, or nil. For a moment there may be two, and the later counts.
func Active(revisions []*Revision) (active *Revision) {
	for _, r := range revisions {
		if r.Spec.DesiredState == "Active" && r.DeletionTimestamp == nil && (active == nil || r.Spec.Revision > active.Spec.Revision) {
			active = r
		}
	}
	return active
}

// Settings are the objects that say how packages run.
type Settings struct {
	Images   []*ImageConfig
	Runtimes []*RuntimeConfig
}

// forImage returns a setting from the ImageConfig with the longest prefix of image, among those that have the setting.
func (s Settings) forImage(image string, value func(*ImageConfig) string) (best string) {
	longest := 0
	for _, config := range s.Images {
		for _, match := range config.Spec.MatchImages {
			if value(config) != "" && len(match.Prefix) > longest && strings.HasPrefix(image, match.Prefix) {
				best, longest = value(config), len(match.Prefix)
			}
		}
	}
	return best
}

// Translate returns the function, valid and with defaults filled in, that runs a revision.
func (s Settings) Translate(f *Function, r *Revision) (*v1alpha1.Function, error) {
	image := strings.TrimSpace(cmp.Or(r.Status.ResolvedImage, r.Spec.Image))
	switch {
	case image == "":
		return nil, invalid("the revision has no image").WithFix("set spec.package of the Function %s", f.Name)
	case !meta.IsStatusConditionTrue(r.Status.Conditions, "RevisionHealthy"):
		return nil, ErrPending
	}

	spec := v1alpha1.FunctionSpec{Protocol: v1alpha1.ProtocolCrossplane, Image: image, Timeout: &metav1.Duration{Duration: reconcileTimeout}}
	name := s.forImage(image, func(c *ImageConfig) string { return c.Spec.Runtime.ConfigRef.Name })
	config, err := s.runtime(cmp.Or(name, f.Spec.RuntimeConfigRef.Name, defaultRuntime))
	if err != nil {
		return nil, err
	}
	leftOut, err := config.applyTo(&spec)
	if err != nil {
		return nil, err
	}
	spec.ImagePullSecrets = append(spec.ImagePullSecrets, r.Spec.PackagePullSecrets...)
	if secret := s.forImage(image, func(c *ImageConfig) string { return c.Spec.Registry.Authentication.PullSecretRef.Name }); secret != "" {
		spec.ImagePullSecrets = append(spec.ImagePullSecrets, corev1.LocalObjectReference{Name: secret})
	}

	if err := amend(&spec, f.Annotations[AnnotationSpec]); err != nil {
		return nil, fmt.Errorf("the annotation %s of the Function %s: %w", AnnotationSpec, f.Name, err)
	}
	if len(leftOut) > 0 && spec.PodTemplate == "" {
		return nil, invalid("the fleet cannot take %s from the DeploymentRuntimeConfig %s", strings.Join(leftOut, ", "), config.Name).
			WithFix("move that to a PodTemplate, and name it as podTemplate in the Function's annotation %s", AnnotationSpec)
	}
	for _, v := range []v1alpha1.EnvVar{
		{Name: "FUNCTION_NAME", Value: f.Name}, {Name: "REVISION_NAME", Value: r.Name}, {Name: "REVISION_UID", Value: string(r.UID)},
	} {
		spec.Env = append(slices.DeleteFunc(spec.Env, func(given v1alpha1.EnvVar) bool { return given.Name == v.Name }), v)
	}

	function := &v1alpha1.Function{ObjectMeta: metav1.ObjectMeta{Name: f.Name}, Spec: spec}
	functions, err := definition.Translate("FunctionRevision", translated{r, function})
	if err != nil {
		return nil, err
	}
	return functions[0], nil
}

func invalid(format string, args ...any) *problem.Error {
	return problem.Errorf(problem.InvalidArgument, format, args...)
}

// amend applies the text of [AnnotationSpec]. It refuses a change to what runs, because the package decides that.
func amend(spec *v1alpha1.FunctionSpec, text string) error {
	image := spec.Image
	if err := definition.Amend(spec, text); err != nil {
		return err
	}
	if spec.Image != image || spec.Protocol != v1alpha1.ProtocolCrossplane || len(spec.Matches) > 0 {
		return invalid("image, protocol and matches cannot be set there").WithFix("remove them")
	}
	return nil
}

// translated is a [definition.Translator] for a finished function, which so gets its origin, its defaults and validation.
type translated struct {
	*Revision
	function *v1alpha1.Function
}

func (t translated) Translate() (string, []*v1alpha1.Function, error) {
	return "", []*v1alpha1.Function{t.function}, nil
}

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
		return nil, invalid("there is no DeploymentRuntimeConfig %s", name).WithFix("create it, or name another")
	}
	return &RuntimeConfig{}, nil
}

// applyTo copies the pod's template into s. It returns the parts that a function's spec has no field for.
func (c *RuntimeConfig) applyTo(s *v1alpha1.FunctionSpec) (leftOut []string, err error) {
	var template corev1.PodTemplateSpec
	if raw := c.Spec.DeploymentTemplate.Spec.Template; raw != nil {
		if err := json.Unmarshal(raw, &template); err != nil {
			return nil, invalid("cannot read the DeploymentRuntimeConfig %s: %w", c.Name, err).WithFix("correct that value")
		}
	}
	pod := &template.Spec
	s.PodSettings = v1alpha1.PodSettings{PodLabels: template.Labels, PodAnnotations: template.Annotations}
	definition.CopyPodSettings(&s.PodSettings, pod)
	s.ServiceAccountName = cmp.Or(s.ServiceAccountName, c.Spec.ServiceAccountTemplate.Metadata.Name)
	s.ImagePullSecrets = pod.ImagePullSecrets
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
