package v1alpha1

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Function gives a name to something that the fleet can run.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=fn,categories=fnfleet
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Pods,type=integer,JSONPath=`.status.readyPods`
// +kubebuilder:printcolumn:name=Image,type=string,JSONPath=`.spec.image`
// +kubebuilder:printcolumn:name=Pinned,type=string,JSONPath=`.status.image`,priority=1
// +kubebuilder:printcolumn:name=Commit,type=string,JSONPath=`.status.commit`,priority=1
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Function struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec FunctionSpec `json:"spec"`
	// +optional
	Status FunctionStatus `json:"status,omitzero"`
}

// FunctionList is a list of functions.
//
// +kubebuilder:object:root=true
type FunctionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Function `json:"items"`
}

// Protocol is how a function takes its input and gives its output.
//
// +kubebuilder:validation:Enum=krm;stdio;crossplane;http
type Protocol string

const (
	// ProtocolKRM is ProtocolStdio for a program that reads and prints a ResourceList.
	ProtocolKRM Protocol = "krm"
	// ProtocolStdio is any program: bytes on standard input, bytes on standard output.
	ProtocolStdio Protocol = "stdio"
	// ProtocolCrossplane is a gRPC server that takes a RunFunctionRequest and answers a RunFunctionResponse.
	ProtocolCrossplane Protocol = "crossplane"
	// ProtocolHTTP is a server that takes an HTTP request and answers it.
	ProtocolHTTP Protocol = "http"
)

// FunctionSpec says what to run and within which limits: an image, a command, source, an endpoint, a built-in function or steps.
// With none of them it is a profile, which gives its settings and limits to the images that it matches.
//
// +kubebuilder:validation:XValidation:rule="has(self.image) || has(self.command) || has(self.source) || has(self.endpoint) || has(self.builtin) || has(self.steps) || has(self.matches)",message="name what to run: set image, command, source, endpoint, builtin or steps"
// +kubebuilder:validation:XValidation:rule="!has(self.builtin) || !(has(self.image) || has(self.command))",message="a builtin runs inside the fleet: remove image and command, or remove builtin"
type FunctionSpec struct {
	// Protocol is one of stdio for any bytes in and out, krm for a ResourceList, crossplane for a composition function, or http for
	// a server. It defaults to krm, with source to http, and with steps to stdio. In a profile, it defaults to what each call's input looks like.
	Protocol Protocol `json:"protocol,omitempty"`

	// Image is a container image: REPOSITORY, with a tag, a digest or a semver range.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	Image string `json:"image,omitempty"`
	// Command is a program and its arguments, which no shell reads. With an image it replaces the
	// image's Entrypoint and Cmd. Without one, it is a program on the worker's machine.
	// +kubebuilder:validation:MinItems=1
	Command []string `json:"command,omitempty"`
	// CommandRoot is a folder on the worker's machine that the program must be in, symbolic links followed.
	CommandRoot string `json:"commandRoot,omitempty"`
	// Args replaces the image's Cmd.
	Args []string `json:"args,omitempty"`
	// Builtin names a function that is compiled into the fleet.
	Builtin string `json:"builtin,omitempty"`
	// Steps makes the function a pipeline: each step's output is the next one's input.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=50
	Steps []Step `json:"steps,omitempty"`
	// Port is where the image's server listens. It defaults to 9443 for crossplane, 8080 for http, and 8888 for a Fission environment.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`

	// Source is the function's code, which its runtime loads. An image then replaces the runtime's own.
	Source *Source `json:"source,omitempty"`
	// Runtime is either nodejs or python, perhaps with a version as in nodejs24 and python313; or fission-v1 or fission-v2.
	Runtime Runtime `json:"runtime,omitempty"`
	// Handler is the entry point, as FILE.FUNCTION. For the fleet's own runtimes it defaults to handler.main.
	// +kubebuilder:validation:MaxLength=512
	Handler string `json:"handler,omitempty"`
	// SharedProcess has the calls of a pod share one process of nodejs or python. By default each call has a process to
	// itself, which is kept for later calls. Any other server is always shared.
	SharedProcess bool `json:"sharedProcess,omitempty"`
	// Build says how source becomes what pods load. Without it, nodejs and python install the dependencies that the source lists.
	Build *Build `json:"build,omitempty"`
	// LoadTimeout is how long a pod has to load the handler. It defaults to 30s.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1ms') && duration(self) <= duration('24h')",message="write a duration with its unit, such as 90s, from 1ms to 24h"
	LoadTimeout *metav1.Duration `json:"loadTimeout,omitempty"`

	// Endpoint is the HOST:PORT of a gRPC server that someone else runs. With the protocol krm, it speaks
	// the protocol of Porch's function runner.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	Endpoint string `json:"endpoint,omitempty"`
	// EndpointImage is the image that a krm endpoint is asked to run. It defaults to the function's name.
	// +kubebuilder:validation:MaxLength=512
	EndpointImage string `json:"endpointImage,omitempty"`
	// TLS secures the connection to the endpoint, which is otherwise plaintext.
	TLS *EndpointTLS `json:"tls,omitempty"`

	// Env is added to the image's environment, or to a command's otherwise clean one.
	// +listType=map
	// +listMapKey=name
	Env []EnvVar `json:"env,omitempty"`
	// WorkingDir is the folder that the command runs in. It defaults to the image's, the definition's or the pod's.
	WorkingDir string `json:"workingDir,omitempty"`
	// StartAhead starts each call's process before the call. That is safe only for a program that
	// does nothing until it has read its input, so the default is true for a krm program and otherwise false.
	StartAhead *bool `json:"startAhead,omitempty"`

	PodSettings `json:",inline"`

	// Matches lists the images that this function stands in for, or that this profile applies to.
	Matches []ImageMatch `json:"matches,omitempty"`

	// Timeout bounds one attempt, unless the job sets its own. It defaults to 60s. A pipeline has only its deadline by default.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1ms') && duration(self) <= duration('720h')",message="write a duration with its unit, such as 90s, from 1ms to 720h"
	Timeout *metav1.Duration `json:"timeout,omitempty"`
	// MaxAttempts bounds how often a job is begun when pods or workers are lost, or another call may have made it fail. It defaults
	// to 3, and starts anew with each retry.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	MaxAttempts *int32 `json:"maxAttempts,omitempty"`
	// MaxQueued bounds the jobs that wait, delayed ones and those of earlier revisions included. It defaults to 100,000.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=999999999
	MaxQueued *int32 `json:"maxQueued,omitempty"`
	// Retry runs a job again after the function's own failure. It is off by default.
	Retry *Retry `json:"retry,omitempty"`
	// Rate bounds how often jobs start, across the whole fleet, as in 10/s, 30/m or 100/15m. Starts are evenly spaced.
	Rate Rate `json:"rate,omitempty"`
	// PerKey limits the jobs of each key, across the whole fleet.
	// +optional
	PerKey PerKey `json:"perKey,omitzero"`
	// Keep says how long jobs are kept after they end. A shorter time also applies to those that are stored.
	// +optional
	Keep Keep `json:"keep,omitzero"`
	// Cache answers a repeated input from an earlier success, and lets identical calls share one run. It is off by default.
	Cache *Cache `json:"cache,omitempty"`
	// Schedules lists the times at which the fleet itself submits a job of this function.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=100
	Schedules []Schedule `json:"schedules,omitempty"`
	// Rollout gives a new revision its jobs step by step. Without it, a change takes all new jobs at once.
	Rollout *Rollout `json:"rollout,omitempty"`

	// Pods sizes the function's pods, across the whole fleet.
	// +optional
	Pods PodPolicy `json:"pods,omitzero"`
}

// EndpointTLS says whom to trust at an endpoint, and what to present there.
type EndpointTLS struct {
	// Dir is a folder on the workers. Its ca.crt replaces the system's authorities, and its tls.crt and
	// tls.key are the client's certificate. Either may be absent.
	Dir string `json:"dir,omitempty"`
	// ServerName is the name that the server's certificate must have. It defaults to the endpoint's host.
	ServerName string `json:"serverName,omitempty"`
}

// Keep says how long a function's jobs are kept after they end.
type Keep struct {
	// Succeeded is for jobs that succeeded or were cancelled. It defaults to the dispatchers' --result-ttl, which is 1h.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('720h')",message="write a duration with its unit, such as 24h, from 1s to 720h"
	Succeeded *metav1.Duration `json:"succeeded,omitempty"`
	// Failed is for jobs that failed, and their inputs. It defaults to 168h, or to --result-ttl if that is longer. While failures
	// fill their space, those older than --result-ttl go early.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('720h')",message="write a duration with its unit, such as 24h, from 1s to 720h"
	Failed *metav1.Duration `json:"failed,omitempty"`
}

// Cache bounds the results that are kept of a function, across the whole fleet.
type Cache struct {
	// TTL is how long a result is reused. It defaults to 1h. A Crossplane response is kept no longer than its own ttl.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1ms') && duration(self) <= duration('720h')",message="write a duration with its unit, such as 5m, from 1ms to 720h"
	TTL *metav1.Duration `json:"ttl,omitempty"`
	// MaxSize bounds the results, and defaults to 32Mi. The results that would expire first make room for new ones.
	MaxSize *resource.Quantity `json:"maxSize,omitempty"`
}

// EnvVar is one environment variable.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.value) && has(self.valueFrom))",message="set value or valueFrom, not both"
type EnvVar struct {
	// Name is the variable's.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
	// Value is taken as written: $(NAME) is not expanded.
	Value string `json:"value,omitempty"`
	// ValueFrom takes the value from a Secret, a ConfigMap or the pod, on Kubernetes.
	ValueFrom *corev1.EnvVarSource `json:"valueFrom,omitempty"`
}

// ImageMatch selects image references.
type ImageMatch struct {
	// Image is a repository with no tag, such as ghcr.io/example/set-team. A profile may also have
	// */set-team, for that name under any prefix, or * for every image.
	Image string `json:"image"`
	// Versions is a semver range that the tag must satisfy. With neither it nor tag, any tag or digest matches.
	Versions string `json:"versions,omitempty"`
	// Tag is the one tag that matches. So does a call for a range that the tag is in.
	Tag string `json:"tag,omitempty"`
}

// PodPolicy sizes a function's pods across the whole fleet.
//
// +kubebuilder:validation:XValidation:rule="!has(self.min) || !has(self.max) || self.min <= self.max",message="min must not be over max"
type PodPolicy struct {
	// Min is how many pods are kept warm. It defaults to 0.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Min int32 `json:"min,omitempty"`
	// Max bounds the pods, those of earlier revisions included. It defaults to 4, or to min if that is more.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	Max *int32 `json:"max,omitempty"`
	// Concurrency is the calls that one pod serves at once. It defaults to 2, and for a server to 16. With maxAttempts 1, it defaults
	// to 1 for a server whose calls share a process, as a job that a neighbour's crash ends could not run again.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	Concurrency *int32 `json:"concurrency,omitempty"`
	// Burst is the calls that one pod serves at once while there are max pods, if that is more than concurrency.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Burst int32 `json:"burst,omitempty"`
	// IdleTimeout is how long a pod above min may go unused. It defaults to 30m.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) <= duration('720h')",message="write a duration with its unit, such as 30m, up to 720h"
	IdleTimeout *metav1.Duration `json:"idleTimeout,omitempty"`
	// MaxCalls replaces a pod after this many calls. 0, the default, never does.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=999999999
	MaxCalls int32 `json:"maxCalls,omitempty"`
	// Generic is how many pods wait with the function's runtime and settings, but no code. Functions that are alike
	// in those share them. It defaults to the fleet's number, or to 0 if the pods read a Secret or a ConfigMap.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Generic *int32 `json:"generic,omitempty"`
	// WarmUp is an image that gets one pod whenever this profile is defined or changed. The pod expires like any other.
	// +kubebuilder:validation:MaxLength=512
	WarmUp string `json:"warmUp,omitempty"`
}

// RunsOnWorker reports whether the function is a program of the worker's machine, outside any container.
func (s *FunctionSpec) RunsOnWorker() bool { return len(s.Command) > 0 && s.Image == "" }

// IsProfile reports whether the function runs nothing of its own, but shapes the pods of the images that it matches.
func (s *FunctionSpec) IsProfile() bool {
	return len(s.Matches) > 0 && s.Image == "" && len(s.Command) == 0 && s.Builtin == "" && s.Endpoint == "" && s.Source == nil && !s.IsPipeline()
}

// IsShared reports whether the function is a server that takes all the calls of a pod in one process.
func (s *FunctionSpec) IsShared() bool {
	if s.Runtime.IsOwn() {
		return s.SharedProcess
	}
	return s.IsServer()
}

// IsServer reports whether the function is a server, where others are a process for each call.
func (s *FunctionSpec) IsServer() bool {
	return s.Protocol == ProtocolCrossplane || s.Protocol == ProtocolHTTP || s.Endpoint != ""
}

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
	// ConditionRolledOut is unknown during a rollout, and false while a rollback or a withdrawal keeps the spec from taking calls.
	ConditionRolledOut = "RolledOut"
)

// FunctionStatus is what the fleet reports on a function in a cluster.
type FunctionStatus struct {
	// ObservedGeneration is the generation that the rest describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Revision is the one that new jobs run. During a rollout it is the old one.
	Revision int32 `json:"revision,omitempty"`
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
	// Conditions has the types Accepted, Ready, UpToDate, Responsive and RolledOut.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Default fills in every field that was left out.
func (f *Function) Default() {
	f.APIVersion = cmp.Or(f.APIVersion, APIVersion)
	f.Kind = cmp.Or(f.Kind, FunctionKind)

	s := &f.Spec
	if s.Source != nil {
		s.Protocol = cmp.Or(s.Protocol, ProtocolHTTP)
		s.LoadTimeout = cmp.Or(s.LoadTimeout, &metav1.Duration{Duration: 30 * time.Second})
		if git := s.Source.Git; git != nil {
			git.Interval = cmp.Or(git.Interval, &metav1.Duration{Duration: time.Minute})
		}
	}
	if s.IsPipeline() {
		s.Protocol, s.Timeout = cmp.Or(s.Protocol, ProtocolStdio), cmp.Or(s.Timeout, &metav1.Duration{Duration: 720 * time.Hour})
	}
	if !s.IsProfile() {
		s.Protocol = cmp.Or(s.Protocol, ProtocolKRM)
		s.StartAhead = cmp.Or(s.StartAhead, new(s.Protocol == ProtocolKRM && !s.IsServer()))
	}
	s.Timeout = cmp.Or(s.Timeout, &metav1.Duration{Duration: time.Minute})
	s.MaxAttempts = cmp.Or(s.MaxAttempts, new(int32(3)))
	s.MaxQueued = cmp.Or(s.MaxQueued, new(int32(100_000)))
	s.Pods.Max = cmp.Or(s.Pods.Max, new(max(4, s.Pods.Min)))
	if s.IsShared() && s.Endpoint == "" && *s.MaxAttempts == 1 {
		s.Pods.Concurrency = cmp.Or(s.Pods.Concurrency, new(int32(1)))
	}
	if s.IsServer() {
		s.Pods.Concurrency = cmp.Or(s.Pods.Concurrency, new(int32(16)))
	}
	s.Pods.Concurrency = cmp.Or(s.Pods.Concurrency, new(int32(2)))
	s.Pods.IdleTimeout = cmp.Or(s.Pods.IdleTimeout, &metav1.Duration{Duration: 30 * time.Minute})
	s.defaultSchedules()
	if r := s.Retry; r != nil {
		r.Max = cmp.Or(r.Max, new(int32(5)))
		r.MaxBackoff = cmp.Or(r.MaxBackoff, &metav1.Duration{Duration: max(10*time.Minute, cmp.Or(r.Backoff, &metav1.Duration{}).Duration)})
		r.Backoff = cmp.Or(r.Backoff, &metav1.Duration{Duration: min(time.Second, r.MaxBackoff.Duration)})
	}
	if c := s.Cache; c != nil {
		c.TTL = cmp.Or(c.TTL, &metav1.Duration{Duration: time.Hour})
		c.MaxSize = cmp.Or(c.MaxSize, new(resource.MustParse("32Mi")))
	}
}
