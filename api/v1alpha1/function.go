// Package v1alpha1 holds the Function type: what a definition file contains.
package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The apiVersion and kind of a [Function].
const (
	APIVersion   = "fnfleet.dev/v1alpha1"
	FunctionKind = "Function"
)

// Function gives a name to something that the fleet can run.
type Function struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec FunctionSpec `json:"spec"`
}

// Protocol is how a function takes its input and gives its output.
type Protocol string

const (
	// ProtocolKRM is ProtocolStdio for a program that reads and prints a ResourceList.
	ProtocolKRM Protocol = "krm"
	// ProtocolStdio is any program: bytes on standard input, bytes on standard output.
	ProtocolStdio Protocol = "stdio"
)

// FunctionSpec says what to run and within which limits. It has exactly one of Command and Builtin.
type FunctionSpec struct {
	// Protocol defaults to krm.
	Protocol Protocol `json:"protocol,omitempty"`

	// Command is a program on the worker's machine, and its arguments. No shell reads it.
	Command []string `json:"command,omitempty"`
	// Builtin names a function that is compiled into the fleet.
	Builtin string `json:"builtin,omitempty"`

	// Env is added to the command's otherwise clean environment.
	Env []EnvVar `json:"env,omitempty"`
	// WorkingDir is the folder that the command runs in.
	WorkingDir string `json:"workingDir,omitempty"`
	// StartAhead starts each call's process before the call. That is safe only for a program that
	// does nothing until it has read its input, so the default is true for krm and false for stdio.
	StartAhead *bool `json:"startAhead,omitempty"`

	// Matches lists the images that this function stands in for.
	Matches []ImageMatch `json:"matches,omitempty"`

	// Timeout bounds one attempt, unless the job sets its own. It defaults to 60s.
	Timeout *metav1.Duration `json:"timeout,omitempty"`
	// MaxAttempts bounds how often a job is begun when pods or workers are lost. It defaults to 3.
	MaxAttempts *int32 `json:"maxAttempts,omitempty"`
	// MaxQueued bounds the jobs that wait, delayed ones included. It defaults to 100,000.
	MaxQueued *int32 `json:"maxQueued,omitempty"`

	Pods PodPolicy `json:"pods,omitzero"`
}

// EnvVar is one environment variable.
type EnvVar struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
}

// ImageMatch selects image references.
type ImageMatch struct {
	// Image is a repository with no tag, such as ghcr.io/example/set-team.
	Image string `json:"image"`
	// Versions is a semver range that the tag must satisfy. Empty matches any tag or digest.
	Versions string `json:"versions,omitempty"`
}

// PodPolicy sizes a function's pods across the whole fleet.
type PodPolicy struct {
	// Min pods are kept warm.
	Min int32 `json:"min,omitempty"`
	// Max defaults to 4, or to Min if that is more.
	Max *int32 `json:"max,omitempty"`
	// Concurrency is the calls that one pod serves at once. It defaults to 2.
	Concurrency *int32 `json:"concurrency,omitempty"`
	// IdleTimeout is how long a pod above Min may go unused. It defaults to 30m.
	IdleTimeout *metav1.Duration `json:"idleTimeout,omitempty"`
	// MaxCalls replaces a pod after this many calls. 0 never does.
	MaxCalls int32 `json:"maxCalls,omitempty"`
}
