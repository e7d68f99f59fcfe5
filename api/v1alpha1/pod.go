package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PodSettings shapes the pods of a function that has an image or source, or of a profile. The objects that it names are
// those of the namespace in which the pods run.
type PodSettings struct {
	// EnvFrom adds every key of a Secret or ConfigMap to the environment.
	EnvFrom []corev1.EnvFromSource `json:"envFrom,omitempty"`
	// Resources sizes one pod, which its calls share. Each value replaces its own default.
	// +optional
	Resources Resources `json:"resources,omitzero"`
	// Mounts makes Secrets and ConfigMaps appear as files.
	// +listType=map
	// +listMapKey=path
	Mounts []Mount `json:"mounts,omitempty"`

	// ImagePullSecrets names the Secrets to look the image up with, and to pull it.
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`
	// ServiceAccountName is the account that the pods run as.
	ServiceAccountName string `json:"serviceAccountName,omitempty"`
	// AutomountServiceAccountToken defaults to true if serviceAccountName is set, and otherwise to false.
	AutomountServiceAccountToken *bool `json:"automountServiceAccountToken,omitempty"`
	// SecurityContext is the function's container's. Each field replaces its own default.
	SecurityContext *corev1.SecurityContext `json:"securityContext,omitempty"`
	// PodSecurityContext is the pod's. Each field replaces its own default.
	PodSecurityContext *corev1.PodSecurityContext `json:"podSecurityContext,omitempty"`

	// NodeSelector keeps the pods to nodes with these labels. Its kubernetes.io/arch also chooses the image's platform.
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// Tolerations lets the pods onto tainted nodes.
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`
	// Affinity is the pods'.
	Affinity *corev1.Affinity `json:"affinity,omitempty"`
	// TopologySpreadConstraints spreads the pods over nodes or zones.
	TopologySpreadConstraints []corev1.TopologySpreadConstraint `json:"topologySpreadConstraints,omitempty"`
	// PriorityClassName is the pods'.
	PriorityClassName string `json:"priorityClassName,omitempty"`
	// RuntimeClassName runs the pods in a sandbox such as gVisor.
	RuntimeClassName string `json:"runtimeClassName,omitempty"`

	// GracePeriod is how long an HTTP server has to end its calls and exit when its pod is deleted, on Kubernetes. It defaults to 30s.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) <= duration('24h')",message="write a duration with its unit, such as 90s, up to 24h"
	GracePeriod *metav1.Duration `json:"gracePeriod,omitempty"`

	// PodLabels is added to the pods' labels.
	PodLabels map[string]string `json:"podLabels,omitempty"`
	// PodAnnotations is added to their annotations.
	PodAnnotations map[string]string `json:"podAnnotations,omitempty"`

	// PodTemplate names a PodTemplate to start from, in place of the fleet's.
	PodTemplate string `json:"podTemplate,omitempty"`
	// TemplateOverrides replaces parts of the PodTemplate, where the other settings are laid over it.
	TemplateOverrides *TemplateOverrides `json:"templateOverrides,omitempty"`
}

// TemplateOverrides holds replacements for parts of a PodTemplate. A part that is present replaces the
// template's whole, even if it is empty.
type TemplateOverrides struct {
	// SecurityContext is the pod's.
	SecurityContext *corev1.PodSecurityContext `json:"securityContext,omitempty"`
	// InitContainer is the one that installs the agent.
	// +optional
	InitContainer ContainerOverrides `json:"initContainer,omitzero"`
	// Container is the function's.
	// +optional
	Container ContainerOverrides `json:"container,omitzero"`
}

// ContainerOverrides holds replacements for parts of a container.
type ContainerOverrides struct {
	// Resources replaces the container's requests, its limits, or both.
	// +optional
	Resources ResourceOverrides `json:"resources,omitzero"`
	// Env replaces its variables.
	// +optional
	Env []corev1.EnvVar `json:"env,omitzero"`
	// EnvFrom replaces its sources of variables.
	// +optional
	EnvFrom []corev1.EnvFromSource `json:"envFrom,omitzero"`
}

// ResourceOverrides replaces a container's requests, its limits, or both.
type ResourceOverrides struct {
	// Requests replaces all of them.
	// +optional
	Requests corev1.ResourceList `json:"requests,omitzero"`
	// Limits replaces all of them.
	// +optional
	Limits corev1.ResourceList `json:"limits,omitzero"`
}

// Resources is what a pod asks for, and the most that it may use.
type Resources struct {
	// Requests is what a pod asks for, such as cpu and memory.
	Requests corev1.ResourceList `json:"requests,omitempty"`
	// Limits is the most that it may use.
	Limits corev1.ResourceList `json:"limits,omitempty"`
}

// Mount is a read-only folder with a file for each key of a Secret or a ConfigMap.
//
// +kubebuilder:validation:XValidation:rule="has(self.secret) != has(self.configMap)",message="set one of secret and configMap"
type Mount struct {
	// Path is where the files appear, and is absolute.
	// +kubebuilder:validation:Pattern=`^/.+`
	Path string `json:"path"`
	// Secret names the one to mount.
	Secret string `json:"secret,omitempty"`
	// ConfigMap names the one to mount, in place of a Secret.
	ConfigMap string `json:"configMap,omitempty"`
	// Key mounts only this key, as the file at path.
	Key string `json:"key,omitempty"`
}
