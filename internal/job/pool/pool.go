// Package pool defines a pool: one exact thing to run, with one queue and one set of pods. It holds only the types
// and their id, and reads nothing: package resolve makes pools, and package store keeps them.
//
// These types are stored in Redis as JSON, and [Spec] is hashed into the pool's id. A field may be
// added only with omitempty, so that existing pools keep their ids.
package pool

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Pool is what to run and within which limits.
type Pool struct {
	ID     string `json:"id"`
	Spec   Spec   `json:"spec"`
	Limits Limits `json:"limits"`
	// Revision orders the versions of Limits, so that a replica with a stale catalog cannot undo a change.
	Revision int64 `json:"revision"`
	// Number is that of the function's revision which the pool runs, or 0 if there is none. A function that is deleted and
	// defined again counts from 1 again, in another Series.
	Number int32 `json:"number,omitempty"`
	Series int64 `json:"series,omitempty"`
	// Canary is set while a rollout tries that revision.
	Canary bool `json:"canary,omitempty"`
	// Runs is set if Spec is that of another pool, and is that pool's id. See [Pool.Running].
	Runs string `json:"runs,omitempty"`
}

// Spec is what runs. Any change to it makes another pool.
type Spec struct {
	// Function keeps apart two definitions that run the same thing under different limits.
	Function string `json:"function"`
	// Shipped marks the fleet's own definition, which one of the same name may shadow for a while.
	Shipped bool `json:"shipped,omitempty"`
	// Profile names the one that an undeclared image has its settings and limits from.
	Profile     string            `json:"profile,omitempty"`
	Protocol    v1alpha1.Protocol `json:"protocol"`
	Builtin     string            `json:"builtin,omitempty"`
	Command     []string          `json:"command,omitempty"`
	CommandRoot string            `json:"commandRoot,omitempty"`
	Env         []string          `json:"env,omitempty"`
	WorkingDir  string            `json:"workingDir,omitempty"`
	StartAhead  bool              `json:"startAhead,omitempty"`
	Port        int32             `json:"port,omitempty"`
	// Endpoint is set if someone else runs the function.
	Endpoint *Endpoint `json:"endpoint,omitempty"`
	// Container is set if Command is in an image.
	Container *Container `json:"container,omitempty"`
	// Runtime is set if Command is one. Its pods load Code or, in a generic pool, wait for that of another pool.
	Runtime v1alpha1.Runtime `json:"runtime,omitempty"`
	Code    *Code            `json:"code,omitempty"`
	// SharedProcess is set if Runtime is one of the fleet's own, and the calls of a pod share one process of it.
	SharedProcess bool `json:"sharedProcess,omitempty"`
	// Build is set if Command builds a function's source. Each job's input is a [BuildOrder].
	Build bool `json:"build,omitempty"`
	// BuiltinTag is set if Builtin stands in for that tag of its image, and so must give that image's results.
	BuiltinTag string `json:"builtinTag,omitempty"`
	// Steps is set for a pipeline, whose pool has no pods.
	Steps []v1alpha1.Step `json:"steps,omitempty"`
}

// CallerKey is the metadata that names the pool of a call to an endpoint, by which a fleet knows a call of its own.
const CallerKey = "fnfleet-pool"

// Endpoint is a gRPC server outside the fleet.
type Endpoint struct {
	Target string                `json:"target"`
	Image  string                `json:"image,omitempty"`
	TLS    *v1alpha1.EndpointTLS `json:"tls,omitempty"`
}

// Container is an image, and the pod around it.
type Container struct {
	// Image is REPOSITORY@DIGEST, or the id of an image that only the Docker engine has.
	Image string `json:"image"`
	// Platform is OS/ARCHITECTURE, and User the image's own.
	Platform string               `json:"platform"`
	User     string               `json:"user,omitempty"`
	Settings v1alpha1.PodSettings `json:"settings,omitzero"`
	// Env holds the variables that the backend sets, such as those whose values it looks up. The agent is given the others.
	Env []corev1.EnvVar `json:"env,omitempty"`
	// Inputs has the version of each object that the pods are made from, by KIND/NAME. That of a
	// missing one is empty.
	Inputs map[string]string `json:"inputs,omitempty"`
	// Scratch gives the container a folder to write code to.
	Scratch bool `json:"scratch,omitempty"`
}

// IsImage tells the names that no function can have: a pool with one runs an undeclared image.
func IsImage(name string) bool { return strings.ContainsAny(name, "/:@") }

// Advise completes an error whose fix is a field of the definition, for a caller whose image has no definition.
func (s Spec) Advise(e *problem.Error) *problem.Error {
	if !IsImage(s.Function) || !e.FixInSpec {
		return e
	}
	note := "to set that, define a function with this image"
	if s.Profile != "" {
		note = "this image has its settings from the profile " + s.Profile
	}
	return &problem.Error{Reason: e.Reason, Cause: fmt.Errorf("%w (%s)", e, note), Permanent: e.Permanent}
}

// IsGRPC reports whether the function is a gRPC server, which workers call themselves.
func (s Spec) IsGRPC() bool { return s.Protocol == v1alpha1.ProtocolCrossplane || s.Endpoint != nil }

// IsPipeline reports whether the pool's jobs are parents, which run the jobs of other pools.
func (s Spec) IsPipeline() bool { return len(s.Steps) > 0 }

// IsHTTP reports whether the function is an HTTP server, which the agent calls.
func (s Spec) IsHTTP() bool { return s.Protocol == v1alpha1.ProtocolHTTP }

// Streams reports whether the function's input and output can pass in parts. Any other must hold each of them whole.
func (s Spec) Streams() bool {
	return s.Protocol == v1alpha1.ProtocolStdio && s.Builtin == "" && s.Endpoint == nil && !s.Build
}

// HasProcessPerCall reports whether the function is a handler whose calls each have a process to themselves.
func (s Spec) HasProcessPerCall() bool { return s.Runtime.IsOwn() && !s.SharedProcess }

// IsShared reports whether one server takes all the calls of a pod, so that each can harm the others.
func (s Spec) IsShared() bool { return s.IsGRPC() || s.IsHTTP() && !s.HasProcessPerCall() }

// StandIn returns the built-in function that runs in place of an image, or "" if none does.
func (s Spec) StandIn() string {
	if s.BuiltinTag == "" {
		return ""
	}
	return s.Builtin
}

// Image returns the pinned image, or "" if there is none.
func (s Spec) Image() string {
	if s.Container == nil {
		return ""
	}
	return s.Container.Image
}

// Limits change in place. The fields are those of [v1alpha1.FunctionSpec].
type Limits struct {
	Timeout     time.Duration `json:"timeout"`
	MaxAttempts int32         `json:"maxAttempts"`
	MaxQueued   int32         `json:"maxQueued"`
	MinPods     int32         `json:"minPods"`
	MaxPods     int32         `json:"maxPods"`
	Concurrency int32         `json:"concurrency"`
	Burst       int32         `json:"burst,omitempty"`
	IdleTimeout time.Duration `json:"idleTimeout"`
	MaxCalls    int32         `json:"maxCalls"`
	// KeepSucceeded and KeepFailed are 0 where the dispatcher's defaults apply.
	KeepSucceeded time.Duration `json:"keepSucceeded,omitempty"`
	KeepFailed    time.Duration `json:"keepFailed,omitempty"`
	// CacheTTL is 0 for a function with no cache.
	CacheTTL  time.Duration `json:"cacheTTL,omitempty"`
	CacheSize int64         `json:"cacheSize,omitempty"`
	Retry     Retry         `json:"retry,omitzero"`
	Starts    Starts        `json:"starts,omitzero"`
}

// Retry is spec.retry. It is zero for a function whose failures are final.
type Retry struct {
	Max        int32         `json:"max"`
	Backoff    time.Duration `json:"backoff"`
	MaxBackoff time.Duration `json:"maxBackoff"`
}

// Starts is spec.rate and spec.perKey. An interval is the least time between two starts, and 0 means no limit.
type Starts struct {
	Interval       time.Duration `json:"interval,omitempty"`
	KeyInterval    time.Duration `json:"keyInterval,omitempty"`
	KeyConcurrency int32         `json:"keyConcurrency,omitempty"`
	KeyMaxQueued   int32         `json:"keyMaxQueued,omitempty"`
}

func (s Spec) sum() [sha256.Size]byte {
	encoded, _ := json.Marshal(s) // none of its types can fail to encode
	return sha256.Sum256(encoded)
}

// Hash stands for what runs in the digests of cached results, and so must stay the same from release to release.
func (s Spec) Hash() string {
	sum := s.sum()
	return hex.EncodeToString(sum[:IDLength/2])
}

// New returns the pool that runs spec.
func New(spec Spec, limits Limits, revision int64) *Pool {
	return &Pool{ID: idInSlot(spec.sum(), slotOf(commonID(spec.Function))), Spec: spec, Limits: limits, Revision: revision}
}

// No function's name has an underscore, so these begin those of pools that the fleet makes for itself.
const (
	genericPrefix = "generic_"
	buildPrefix   = "build_"
)

// Code is what makes a runtime's pod a function's.
type Code struct {
	// Artifact is where the built source is stored, by content.
	Artifact string `json:"artifact"`
	Handler  string `json:"handler,omitempty"`
	// Env holds the variables that need not be there when the runtime starts.
	Env     []string      `json:"env,omitempty"`
	Timeout time.Duration `json:"timeout"`
}

// Generic returns the spec of the pods that can become this one's.
func (s Spec) Generic() Spec {
	s.Function, s.Code = genericPrefix+string(s.Runtime), nil
	return s
}

// IsGeneric tells the names of generic pools.
func IsGeneric(name string) bool { return strings.HasPrefix(name, genericPrefix) }

// IsBuild tells the names of the pools that build functions.
func IsBuild(name string) bool { return strings.HasPrefix(name, buildPrefix) }

// BuildName returns the name under which a function's builds are jobs.
func BuildName(function string) string { return buildPrefix + function }

// BuildOrder is the input of a build's job, as JSON. The output is where the result was stored.
type BuildOrder struct {
	// Source is the artifact to build.
	Source string `json:"source"`
	// Key is what the result can be found by.
	Key string `json:"key"`
}
