package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Rollout tries a new revision on a share of the new jobs, and withdraws it if it fails clearly more than the old one.
type Rollout struct {
	// Steps are taken in order. After the last, the new revision gets all new jobs.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=20
	Steps []RolloutStep `json:"steps"`
}

// RolloutStep is a share of the new jobs, and how long the new revision has it.
type RolloutStep struct {
	// Percent is the share. It must not be less than that of the step before.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Percent int32 `json:"percent"`
	// For is how long the step lasts. Without it, the last step lasts until fnfleet promote.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('720h')",message="write a duration with its unit, such as 10m, from 1s to 720h"
	For *metav1.Duration `json:"for,omitempty"`
}
