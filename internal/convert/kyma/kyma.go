// Package kyma converts the Function of Kyma's serverless module into ours. Nothing past the reading of
// definitions knows that a function came from Kyma.
package kyma

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fnfleet/fnfleet/internal/function/definition"
)

// Formats lets definition files hold Kyma's Functions, and the objects that send calls to them.
func Formats() definition.Formats {
	rule := definition.NewBystander(func(spec definition.Opaque) string {
		return "the function is at /fn/" + cmp.Or(spec.Text("service", "name"), "NAME") + " on the dispatchers, so route to that, and check access on the way"
	})
	subscription := definition.NewBystander(func(definition.Opaque) string {
		return "have the events sent to /fn/NAME on the dispatchers"
	})
	return definition.Formats{
		{APIVersion: "serverless.kyma-project.io/v1alpha2", Kind: "Function"}:   func() definition.Foreign { return new(function) },
		{APIVersion: "gateway.kyma-project.io/v1beta1", Kind: "APIRule"}:        rule,
		{APIVersion: "gateway.kyma-project.io/v2alpha1", Kind: "APIRule"}:       rule,
		{APIVersion: "gateway.kyma-project.io/v2", Kind: "APIRule"}:             rule,
		{APIVersion: "eventing.kyma-project.io/v1alpha2", Kind: "Subscription"}: subscription,
	}
}

type function struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              spec `json:"spec"`
}

type spec struct {
	Runtime              string `json:"runtime"`
	RuntimeImageOverride string `json:"runtimeImageOverride"`
	Source               struct {
		Inline        *inline        `json:"inline"`
		GitRepository *gitRepository `json:"gitRepository"`
	} `json:"source"`

	Env          []corev1.EnvVar `json:"env"`
	SecretMounts []struct {
		SecretName string `json:"secretName"`
		MountPath  string `json:"mountPath"`
	} `json:"secretMounts"`
	ResourceConfiguration struct {
		Function sizing `json:"function"`
		Build    sizing `json:"build"`
	} `json:"resourceConfiguration"`

	Replicas    *int32 `json:"replicas"`
	ScaleConfig *struct {
		MinReplicas *int32 `json:"minReplicas"`
		MaxReplicas *int32 `json:"maxReplicas"`
	} `json:"scaleConfig"`

	PodSecurityContext       *corev1.PodSecurityContext `json:"podSecurityContext"`
	ContainerSecurityContext *corev1.SecurityContext    `json:"containerSecurityContext"`

	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	Template    struct {
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
	} `json:"template"`
}

type inline struct {
	Source       string `json:"source"`
	Dependencies string `json:"dependencies"`
}

type gitRepository struct {
	URL       string `json:"url"`
	BaseDir   string `json:"baseDir"`
	Reference string `json:"reference"`
	Auth      *struct {
		Type       string `json:"type"`
		SecretName string `json:"secretName"`
	} `json:"auth"`
}

type sizing struct {
	Profile   string                       `json:"profile"`
	Resources *corev1.ResourceRequirements `json:"resources"`
}
