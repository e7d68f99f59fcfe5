// Package fission converts a Fission Function, with its Environment, Package and TimeTriggers, into a Function of ours.
// It reads only files, and does not watch a cluster. No later code knows that a function came from Fission.
package fission

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fnfleet/fnfleet/internal/function/definition"
)

const apiVersion = "fission.io/v1"

// Formats lets definition files hold what a folder of Fission's specs does.
func Formats() definition.Formats {
	formats := definition.Formats{
		{APIVersion: apiVersion, Kind: "Function"}:    func() definition.Foreign { return new(function) },
		{APIVersion: apiVersion, Kind: "Environment"}: func() definition.Foreign { return new(environment) },
		{APIVersion: apiVersion, Kind: "Package"}:     func() definition.Foreign { return new(codePackage) },
		{APIVersion: apiVersion, Kind: "TimeTrigger"}: func() definition.Foreign { return new(timeTrigger) },
	}
	// These two never reach a cluster, so their apiVersion may be left out.
	for _, version := range []string{apiVersion, ""} {
		formats[metav1.TypeMeta{APIVersion: version, Kind: "ArchiveUploadSpec"}] = func() definition.Foreign { return new(upload) }
		formats[metav1.TypeMeta{APIVersion: version, Kind: "DeploymentConfig"}] = func() definition.Foreign { return new(deploymentConfig) }
	}
	for kind, advice := range unsupported {
		formats[metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}] = definition.NewUnsupported(advice)
	}
	return formats
}

// unsupported holds the advice for each of Fission's kinds that the fleet does not act on.
var unsupported = map[string]func(spec definition.Opaque) string{
	"HTTPTrigger":            adviseURL("the function is at ", " on the dispatchers, for every method"),
	"MessageQueueTrigger":    adviseURL("have a connector post each message to ", " on the dispatchers"),
	"KubernetesWatchTrigger": adviseURL("have a controller post each event to ", " on the dispatchers"),
	"CanaryConfig":           advise("split the calls between the two functions in a gateway"),
	"FunctionAlias":          advise("call the function by its own name"),
	"FunctionVersion":        advise("define a function for each version that must stay callable"),
	"Workflow":               advise("have a workflow engine call each function at /fn/NAME on the dispatchers"),
}

func adviseURL(before, after string) func(definition.Opaque) string {
	return func(spec definition.Opaque) string {
		return before + "/fn/" + cmp.Or(spec.Text("functionref", "name"), "NAME") + after
	}
}

func advise(advice string) func(definition.Opaque) string {
	return func(definition.Opaque) string { return advice }
}

type namespaced interface {
	definition.Auxiliary
	GetNamespace() string
}

// resolve finds the object that the reference at a field names. from is the namespace of the object that has the field.
// An object with no namespace is in the one that it is applied to, which may be any.
func resolve[T namespaced](
	c *definition.Conversion, field definition.Field, kind string, ref reference, from string,
) (none definition.Found[T], _ error) {
	if ref.Name == "" {
		return none, field.Errorf("names no %s; set its name", kind)
	}
	namespace := cmp.Or(ref.Namespace, from)
	var exact, possible []definition.Found[T]
	all := definition.Find[T](c, ref.Name)
	for _, found := range all {
		switch own := found.Object.GetNamespace(); {
		case own == cmp.Or(namespace, metav1.NamespaceDefault):
			exact = append(exact, found)
		case own == "" || namespace == "":
			possible = append(possible, found)
		}
	}
	if len(exact) > 0 {
		possible = exact
	}
	switch {
	case len(all) == 0:
		return none, field.Errorf(
			"names the %s %q, which is not among these definitions; give it in the same command, in this file or its folder", kind, ref.Name)
	case len(possible) == 0:
		return none, field.Errorf(
			"names the %s %q of the namespace %q, and the one given is of %q; correct one, or give the other in the same command",
			kind, ref.Name, namespace, all[0].Object.GetNamespace())
	case len(possible) > 1:
		return none, field.Errorf("names the %s %q, which is defined %d times; keep one", kind, ref.Name, len(possible))
	}
	possible[0].Use()
	return possible[0], nil
}

// header is what each of Fission's resources begins with.
type header struct {
	definition.AnyCase
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
}

type reference struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

type function struct {
	header `json:",inline"`
	Spec   functionSpec `json:"spec"`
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
	header `json:",inline"`
	Spec   struct {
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
	header `json:",inline"`
	Spec   struct {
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

// local is the header of an object that only Fission's command line reads.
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

// Unused implements [definition.Auxiliary].
func (*environment) Unused(top definition.Field) { top.Notef(unused) }

// Unused implements [definition.Auxiliary].
func (*codePackage) Unused(top definition.Field) { top.Notef(unused) }

// Unused implements [definition.Auxiliary].
func (*upload) Unused(top definition.Field) { top.Notef(unused) }

// Unused implements [definition.Auxiliary].
func (*deploymentConfig) Unused(top definition.Field) {
	top.Notef("is not honoured, so apply deletes no function that has left the folder; use fnfleet delete, or serve the folder with --config")
}
