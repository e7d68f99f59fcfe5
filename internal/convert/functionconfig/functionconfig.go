// Package functionconfig translates kpt Porch's FunctionConfig, and its function runner's defaults, into
// functions. Nothing past the catalog knows that they came from Porch.
package functionconfig

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/function/definition"
)

// These names are Porch's.
const (
	APIVersion = "config.porch.kpt.dev/v1alpha1"
	Kind       = "FunctionConfig"
	// Finalizer is the function runner's. Porch's other components have their own.
	Finalizer = "config.porch.kpt.dev/functionconfig-function-runner"
)

// Runner holds the function runner's flags that an object's meaning depends on.
type Runner struct {
	Names image.Names
	// Folder holds the binaries. It is absolute.
	Folder           string
	Binaries, WarmUp bool
	// These apply where an object gives no value.
	TimeToLive                    time.Duration
	MaxPods, QueueLength, Retries int
}

// DefaultRunner has the function runner's defaults, but for the folder, which may be any.
func DefaultRunner() *Runner {
	return &Runner{Folder: "/", Binaries: true, WarmUp: true, TimeToLive: 30 * time.Minute, MaxPods: 1, QueueLength: 2, Retries: 2}
}

// New returns an object to decode into.
func (r *Runner) New() definition.Foreign { return &functionConfig{runner: r} }

// Formats lets definition files hold FunctionConfigs.
func (r *Runner) Formats() definition.Formats {
	return definition.Formats{{APIVersion: APIVersion, Kind: Kind}: r.New}
}

type functionConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              spec `json:"spec"`

	runner *Runner
}

type spec struct {
	Image          string          `json:"image"`
	Prefixes       []string        `json:"prefixes,omitempty"`
	PodExecutor    *podExecutor    `json:"podExecutor,omitempty"`
	BinaryExecutor *binaryExecutor `json:"binaryExecutor,omitempty"`
	GoExecutor     *goExecutor     `json:"goExecutor,omitempty"`
}

type podExecutor struct {
	Tags                    []string           `json:"tags,omitempty"`
	TimeToLive              string             `json:"timeToLive,omitempty"`
	MaxParallelExecutions   int                `json:"maxParallelExecutions,omitempty"`
	PreferredMaxQueueLength int                `json:"preferredMaxQueueLength,omitempty"`
	TemplateOverrides       *templateOverrides `json:"templateOverrides,omitempty"`
}

type templateOverrides struct {
	ServiceAccountName         string `json:"serviceAccountName,omitempty"`
	v1alpha1.TemplateOverrides `json:",inline"`
}

type binaryExecutor struct {
	Tags []string `json:"tags"`
	Path string   `json:"path"`
}

type goExecutor struct {
	Tags []string `json:"tags"`
	ID   string   `json:"id,omitempty"`
}
