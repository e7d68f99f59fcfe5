package fission

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fnfleet/fnfleet/internal/function/definition"
)

// head is what each of Fission's resources begins with.
type head struct {
	definition.AnyCase
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
}

type reference struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

type function struct {
	head `json:",inline"`
	Spec functionSpec `json:"spec"`
}

type functionSpec struct {
	Environment reference `json:"environment"`
	Package     struct {
		Ref struct {
			Namespace       string `json:"namespace"`
			Name            string `json:"name"`
			ResourceVersion string `json:"resourceversion"`
		} `json:"packageref"`
		FunctionName string `json:"functionName"`
	} `json:"package"`

	Secrets    []mounted                   `json:"secrets"`
	ConfigMaps []mounted                   `json:"configmaps"`
	Env        []corev1.EnvVar             `json:"env"`
	EnvFrom    []corev1.EnvFromSource      `json:"envFrom"`
	Resources  corev1.ResourceRequirements `json:"resources"`
	PodSpec    corev1.PodSpec              `json:"podspec"`

	InvokeStrategy struct {
		Type      string   `json:"StrategyType"`
		Execution strategy `json:"ExecutionStrategy"`
	} `json:"InvokeStrategy"`
	FunctionTimeout int32  `json:"functionTimeout"`
	IdleTimeout     *int32 `json:"idletimeout"`
	Concurrency     int32  `json:"concurrency"`
	RequestsPerPod  int32  `json:"requestsPerPod"`
	OnceOnly        bool   `json:"onceOnly"`
	RetainPods      int32  `json:"retainPods"`
	Provisioned     struct {
		Target  int32               `json:"target"`
		Windows []definition.Opaque `json:"windows"`
	} `json:"provisionedConcurrency"`

	Streaming  *definition.Opaque `json:"streaming"`
	Tool       *definition.Opaque `json:"tool"`
	State      *definition.Opaque `json:"state"`
	Invocation *definition.Opaque `json:"invocation"`
	Versioning *definition.Opaque `json:"versioning"`
}

type strategy struct {
	ExecutorType          string              `json:"ExecutorType"`
	MinScale              int32               `json:"MinScale"`
	MaxScale              int32               `json:"MaxScale"`
	SpecializationTimeout int32               `json:"SpecializationTimeout"`
	TargetCPUPercent      int32               `json:"TargetCPUPercent"`
	Metrics               []definition.Opaque `json:"hpaMetrics"`
	Behavior              *definition.Opaque  `json:"hpaBehavior"`
}

// mounted names a Secret or a ConfigMap.
type mounted struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	MountPath string `json:"mountPath"`
}

type environment struct {
	head `json:",inline"`
	Spec struct {
		Version int32 `json:"version"`
		Runtime struct {
			Image     string           `json:"image"`
			Container corev1.Container `json:"container"`
			PodSpec   corev1.PodSpec   `json:"podspec"`
		} `json:"runtime"`
		Builder struct {
			Image     string           `json:"image"`
			Command   string           `json:"command"`
			Container corev1.Container `json:"container"`
			PodSpec   corev1.PodSpec   `json:"podspec"`
		} `json:"builder"`

		Resources              corev1.ResourceRequirements `json:"resources"`
		PoolSize               int32                       `json:"poolsize"`
		TerminationGracePeriod *int32                      `json:"terminationGracePeriod"`
		KeepArchive            bool                        `json:"keeparchive"`
		ImagePullSecret        string                      `json:"imagepullsecret"`
		FunctionsPerContainer  string                      `json:"allowedFunctionsPerContainer"`
		ExternalNetwork        bool                        `json:"allowAccessToExternalNetwork"`
	} `json:"spec"`
}

type codePackage struct {
	head `json:",inline"`
	Spec struct {
		Environment  reference `json:"environment"`
		Source       archive   `json:"source"`
		Deployment   archive   `json:"deployment"`
		BuildCommand string    `json:"buildcmd"`
	} `json:"spec"`
}

type archive struct {
	Type     string `json:"type"`
	Literal  string `json:"literal"`
	URL      string `json:"url"`
	Checksum struct {
		Type string `json:"type"`
		Sum  string `json:"sum"`
	} `json:"checksum"`
	OCI *definition.Opaque `json:"oci"`
}

// local is the head of an object that only Fission's command line reads.
type local struct {
	definition.AnyCase
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
}

// GetName implements [definition.Foreign].
func (l *local) GetName() string { return l.Name }

// GetNamespace returns "", which fits any.
func (*local) GetNamespace() string { return "" }

// upload is an ArchiveUploadSpec.
type upload struct {
	local   `json:",inline"`
	RootDir string   `json:"rootdir"`
	Include []string `json:"include"`
	Exclude []string `json:"exclude"`
}

type deploymentConfig struct {
	local `json:",inline"`
	UID   string `json:"uid"`
}

const unused = "is used by none of these functions, and the fleet does not store it; give it in the same command as each Function that needs it"

// Unused implements [definition.Supporter].
func (*environment) Unused(top definition.Field) { top.Notef(unused) }

// Unused implements [definition.Supporter].
func (*codePackage) Unused(top definition.Field) { top.Notef(unused) }

// Unused implements [definition.Supporter].
func (*upload) Unused(top definition.Field) { top.Notef(unused) }

// Unused implements [definition.Supporter].
func (*deploymentConfig) Unused(top definition.Field) {
	top.Notef("is not honoured, so apply deletes no function that has left the folder; use fnfleet delete, or serve the folder with --config")
}
