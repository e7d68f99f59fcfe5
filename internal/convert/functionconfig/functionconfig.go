// Package functionconfig translates kpt Porch's FunctionConfig, and its function runner's defaults, into
// functions. It does not talk to a cluster: scheduler/controller does. The code that runs them does not know their origin.
package functionconfig

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/pod/builtin"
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

// DefaultRunner returns the function runner's defaults, except that binaries may be in any folder.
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

// An object makes a function for each executor, named after its image. The catalog tries stand-ins in
// order of name and profiles last, which with these suffixes is the order of the executors.
const (
	builtinSuffix = ".builtin"
	binarySuffix  = ".exec"
	podSuffix     = ".pod"
)

const (
	// timeout is only a backstop: the runner has none, and leaves that to its caller's deadline.
	timeout = 10 * time.Minute
	// workerConcurrency is the calls that each pod of a binary or a built-in serves. There are four such pods by default.
	workerConcurrency = 4
	// burst applies once an image has all its pods. The runner has no limit then, but calls share a pod's memory.
	burst = 8
)

// Translate implements [definition.Translator]. If the goExecutor names no built-in function, it returns an error and also
// the other executors' functions, because Porch itself may have been built with that function.
func (c *functionConfig) Translate() (subject string, functions []*v1alpha1.Function, err error) {
	s := &c.Spec
	if strings.Contains(s.Image, "/") || !image.IsRepository("example.com/"+s.Image) || s.Image == "" {
		return "", nil, definition.Errorf("spec.image",
			"is %q; write the last part of the image's name in lower case, such as set-labels, and put the rest under prefixes and tags", s.Image)
	}
	if s.PodExecutor == nil && s.BinaryExecutor == nil && s.GoExecutor == nil {
		return "", nil, definition.Errorf("spec", "has no executor; add podExecutor, binaryExecutor or goExecutor")
	}
	repositories, err := c.repositories()
	if err != nil {
		return "", nil, err
	}

	var noBuiltin error
	add := func(suffix string, spec v1alpha1.FunctionSpec) {
		functions = append(functions, named(stem(s.Image)+suffix, spec))
	}
	if s.GoExecutor != nil {
		spec, err := c.builtin(repositories)
		switch {
		case err != nil:
			return "", nil, err
		case spec.Builtin == "":
			noBuiltin = definition.Errorf("spec.goExecutor", "is for %q, and the built-in functions are %s; set its id to one of them, or remove it",
				cmp.Or(s.GoExecutor.ID, c.Name), strings.Join(builtin.Names(), ", "))
		default:
			add(builtinSuffix, spec)
		}
	}
	if s.BinaryExecutor != nil {
		spec, err := c.binary(repositories)
		if err != nil {
			return "", nil, err
		}
		if c.runner.Binaries {
			add(binarySuffix, spec)
		}
	}
	spec, err := c.pod(repositories)
	if err != nil {
		return "", nil, err
	}
	add(podSuffix, spec)
	return "image " + s.Image, functions, noBuiltin
}

func named(name string, spec v1alpha1.FunctionSpec) *v1alpha1.Function {
	return &v1alpha1.Function{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
}

// stem derives a function's name from an image's. If that is no valid name, it replaces characters and adds a hash.
func stem(name string) string {
	if len(validation.IsDNS1123Subdomain(name+builtinSuffix)) == 0 {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return strings.TrimLeft(fmt.Sprintf("%.40s-%x", strings.NewReplacer("_", "-", ".", "-").Replace(name), sum[:4]), "-")
}

// repositories returns the image under each prefix. With no prefix, only a call for the bare name matches.
func (c *functionConfig) repositories() ([]string, error) {
	if len(c.Spec.Prefixes) == 0 {
		return []string{c.Spec.Image}, nil
	}
	var all []string
	for i, prefix := range c.Spec.Prefixes {
		repository := strings.TrimSuffix(prefix, "/") + "/" + c.Spec.Image
		if prefix == "" {
			repository = c.runner.Names.Qualify(image.Reference{Repository: c.Spec.Image}).Repository
		}
		if !image.IsRepository(repository) {
			return nil, definition.Errorf(fmt.Sprintf("spec.prefixes[%d]", i),
				"is %q; write a registry and an optional path, such as ghcr.io/example, or \"\" for the default", prefix)
		}
		if !slices.Contains(all, repository) {
			all = append(all, repository)
		}
	}
	return all, nil
}

// version parses a listed tag, which may also be a range.
func version(field, tag string) (image.Reference, error) {
	ref, err := image.Parse("example.com/any:" + cmp.Or(tag, "latest"))
	if err != nil || ref.Digest != "" || ref.Repository != "example.com/any" {
		return ref, definition.Errorf(field, "is %q; write a tag such as v0.2.1, or a semver range", tag)
	}
	return ref, nil
}

// standIn returns what a built-in and a binary have in common.
func standIn(executor string, repositories, tags []string) (v1alpha1.FunctionSpec, error) {
	spec := v1alpha1.FunctionSpec{Pods: v1alpha1.PodPolicy{Concurrency: new(int32(workerConcurrency))}}
	if len(tags) == 0 {
		return spec, definition.Errorf(executor+".tags", "is empty; list the tags that this executor stands in for")
	}
	for i, tag := range tags {
		ref, err := version(fmt.Sprintf("%s.tags[%d]", executor, i), tag)
		if err != nil {
			return spec, err
		}
		match := v1alpha1.ImageMatch{Tag: ref.Tag}
		if ref.Range != "" {
			match = v1alpha1.ImageMatch{Versions: ref.Range}
		}
		for _, match.Image = range repositories {
			spec.Matches = append(spec.Matches, match)
		}
	}
	return spec, nil
}

// builtin leaves the spec's Builtin empty if there is no such function.
func (c *functionConfig) builtin(repositories []string) (v1alpha1.FunctionSpec, error) {
	executor := c.Spec.GoExecutor
	isBuiltin := func(name string) bool { return slices.Contains(builtin.Names(), name) }
	name := cmp.Or(executor.ID, c.Name)
	switch {
	case isBuiltin(name):
	case isBuiltin(c.Name) && image.IsRepository("example.com/"+name):
		// Porch picks the function by the object's name, and takes the id for a further name of its image.
		for _, repository := range repositories {
			repositories = append(repositories, strings.TrimSuffix(repository, c.Spec.Image)+name)
		}
		name = c.Name
	case executor.ID == "" && isBuiltin(c.Spec.Image):
		name = c.Spec.Image
	default:
		name = ""
	}
	spec, err := standIn("spec.goExecutor", repositories, executor.Tags)
	spec.Builtin = name
	return spec, err
}

func (c *functionConfig) binary(repositories []string) (v1alpha1.FunctionSpec, error) {
	executor, folder := c.Spec.BinaryExecutor, c.runner.Folder
	spec, err := standIn("spec.binaryExecutor", repositories, executor.Tags)
	if err != nil {
		return spec, err
	}
	inside := executor.Path
	if filepath.IsAbs(inside) {
		inside, _ = filepath.Rel(folder, inside) // both are absolute
	}
	if !filepath.IsLocal(inside) || filepath.Clean(inside) == "." {
		return spec, definition.Errorf("spec.binaryExecutor.path", "is %q; name a file inside the functions folder, which --functions sets",
			executor.Path)
	}
	spec.Command, spec.CommandRoot, spec.Timeout = []string{filepath.Join(folder, inside)}, folder, &metav1.Duration{Duration: timeout}
	return spec, nil
}

// pod returns a profile even for an object with no podExecutor, so that the versions which the object
// does not list run in their own image.
func (c *functionConfig) pod(repositories []string) (v1alpha1.FunctionSpec, error) {
	executor := cmp.Or(c.Spec.PodExecutor, &podExecutor{})
	timeToLive, err := time.ParseDuration(cmp.Or(executor.TimeToLive, "0"))
	if err != nil {
		return v1alpha1.FunctionSpec{}, definition.Errorf("spec.podExecutor.timeToLive",
			"is %q; write a duration with its unit, such as 90s, 30m or 24h", executor.TimeToLive)
	}
	spec := c.runner.profile(executor, timeToLive)
	spec.Protocol = v1alpha1.ProtocolKRM
	// Porch finds pod settings by the object's name, which is usually the image's.
	for _, name := range slices.Compact([]string{c.Spec.Image, c.Name}) {
		if image.IsRepository(name) {
			spec.Matches = append(spec.Matches, v1alpha1.ImageMatch{Image: "*/" + name})
		}
	}

	if len(executor.Tags) > 0 {
		ref, err := version("spec.podExecutor.tags[0]", executor.Tags[0])
		if err != nil {
			return spec, err
		}
		if c.runner.WarmUp {
			ref.Repository = repositories[0]
			spec.Pods.WarmUp = ref.String()
		}
	}

	o := cmp.Or(executor.TemplateOverrides, &templateOverrides{})
	const field = "spec.podExecutor.templateOverrides"
	if !reflect.ValueOf(o.TemplateOverrides).IsZero() {
		spec.TemplateOverrides = &o.TemplateOverrides
	}
	if spec.ServiceAccountName = o.ServiceAccountName; o.ServiceAccountName != "" {
		if err := definition.ValidateReference(field+".serviceAccountName", o.ServiceAccountName); err != nil {
			return spec, err
		}
	}
	return spec, definition.ValidateOverrides(field, spec.TemplateOverrides)
}

// profile returns an executor's limits, with the runner's in place of those that are missing or not positive.
func (r *Runner) profile(executor *podExecutor, timeToLive time.Duration) v1alpha1.FunctionSpec {
	count := func(own, flag int) *int32 {
		return new(int32(min(cmp.Or(max(own, 0), flag), definition.MostPods))) //nolint:gosec // it is bounded
	}
	return v1alpha1.FunctionSpec{
		Timeout:     &metav1.Duration{Duration: timeout},
		MaxAttempts: count(1+r.Retries, 0),
		Pods: v1alpha1.PodPolicy{
			Max:         count(executor.MaxParallelExecutions, r.MaxPods),
			Concurrency: count(executor.PreferredMaxQueueLength, r.QueueLength),
			Burst:       burst,
			IdleTimeout: &metav1.Duration{Duration: min(cmp.Or(max(timeToLive, 0), r.TimeToLive), definition.MaxDuration)},
		},
	}
}

// Profile returns the function that gives the runner's limits to every image that has no FunctionConfig.
func (r *Runner) Profile() *v1alpha1.Function {
	f := named("any-image", r.profile(&podExecutor{}, 0))
	f.Spec.Matches = []v1alpha1.ImageMatch{{Image: "*"}}
	f.Default()
	return f
}
