package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The types of a function's conditions.
const (
	// ConditionAccepted holds while the fleet's catalog has the spec as it is now.
	ConditionAccepted = "Accepted"
	// ConditionReady holds while the function is accepted and nothing is known to keep its calls from
	// running. A function with no pod can be ready.
	ConditionReady = "Ready"
	// ConditionUpToDate holds while the newest revision of a function's source is built, has loaded, and takes the calls.
	ConditionUpToDate = "UpToDate"
	// ConditionResponsive is false from when a call to an HTTP function times out until another is answered.
	ConditionResponsive = "Responsive"
)

// FunctionStatus is what the fleet reports on a function in a cluster.
type FunctionStatus struct {
	// ObservedGeneration is the generation that the rest describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Image is the digest that new jobs run.
	Image string `json:"image,omitempty"`
	// Commit is the Git commit that new jobs run.
	Commit string `json:"commit,omitempty"`
	// Artifact is where its build is stored.
	Artifact string `json:"artifact,omitempty"`
	// Pool takes new jobs. It changes whenever the pods are replaced.
	Pool string `json:"pool,omitempty"`
	// ReadyPods counts the pool's pods that take calls.
	// +optional
	ReadyPods int32 `json:"readyPods"`
	// Conditions has the types Accepted, Ready, UpToDate and Responsive.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
