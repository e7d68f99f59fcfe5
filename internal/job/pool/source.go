package pool

import (
	"strings"
	"time"
)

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

// BuildName returns the name under which a function's builds are jobs.
func BuildName(function string) string { return buildPrefix + function }

// BuildOrder is the input of a build's job, as JSON. The output is where the result was stored.
type BuildOrder struct {
	// Source is the artifact to build.
	Source string `json:"source"`
	// Key is what the result can be found by.
	Key string `json:"key"`
}
