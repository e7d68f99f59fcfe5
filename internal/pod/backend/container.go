package backend

import (
	"maps"
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
)

// This file holds what the backends that run images agree on, so that a function behaves alike on each.

// Labels of a pod. Users' own may not start with LabelPrefix.
const (
	LabelPrefix   = "fnfleet.dev/"
	LabelFleet    = LabelPrefix + "fleet"
	LabelPod      = LabelPrefix + "pod"
	LabelPool     = LabelPrefix + "pool"
	LabelFunction = LabelPrefix + "function"
)

const (
	// AgentDir is the volume that a function's container is given.
	AgentDir = "/.fnfleet"
	// AgentPath is the agent in it.
	AgentPath = AgentDir + "/fnfleet-agent"
	// AgentPort is where the agent listens.
	AgentPort = 9446
	// DefaultUser runs an image that names no user of its own by number, or names root.
	DefaultUser = 65532
)

// ScratchDirs returns the folders that a container needs a volume for, in order to write there.
func ScratchDirs(c *pool.Container, readOnlyRoot bool) []string {
	switch {
	case !c.Scratch:
		return nil
	case readOnlyRoot:
		return []string{agent.ScratchDir, "/tmp"}
	}
	return []string{agent.ScratchDir}
}

// UserOf returns the user and group that an image's User stands for. The group is 0 if it names none.
func UserOf(imageUser string) (uid, gid int64) {
	user, group, _ := strings.Cut(imageUser, ":")
	uid, err := strconv.ParseInt(user, 10, 32)
	if err != nil || uid <= 0 || uid == DefaultUser {
		return DefaultUser, DefaultUser
	}
	gid, _ = strconv.ParseInt(group, 10, 32)
	return uid, gid
}

// Resources lays each of layers over the defaults, value by value. Where a request would exceed a limit,
// the value from the later layer wins, and the other is moved to meet it.
func Resources(layers ...v1alpha1.Resources) v1alpha1.Resources {
	r := v1alpha1.Resources{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("64Mi")},
		Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")},
	}
	for _, layer := range layers {
		maps.Copy(r.Requests, layer.Requests)
		maps.Copy(r.Limits, layer.Limits)
		for name, request := range r.Requests {
			limit, limited := r.Limits[name]
			if !limited || request.Cmp(limit) <= 0 {
				continue
			}
			if _, set := layer.Limits[name]; set {
				r.Requests[name] = limit
			} else {
				r.Limits[name] = request
			}
		}
	}
	return r
}

// pullLayers matches what each layer of a container runtime puts before a registry's answer.
var pullLayers = regexp.MustCompile(`rpc error: code = \w+ desc = |ErrImagePull: |` +
	`(failed to pull and unpack image|failed to resolve reference|Back-off pulling image) "[^"]*": `)

// pullRefusals recognises the permanent refusals of a registry, which container runtimes pass on only as text.
var pullRefusals = []struct {
	text *regexp.Regexp
	fix  func(Credentials) (fix string, inSpec bool)
}{
	{
		regexp.MustCompile(`(?i)unauthorized|\bdenied\b|forbidden|authorization failed|no basic auth credentials|authentication required`),
		func(c Credentials) (string, bool) {
			return "check the name, and the credentials in " + c.Where, c.InSpec
		},
	},
	{
		regexp.MustCompile(`(?i)not ?found|(manifest|name|blob) unknown|unknown blob|no such image|no match(ing manifest)? for`),
		func(Credentials) (string, bool) { return "push it again, or name another", false },
	},
}

// Credentials says where a user sets the credentials that a backend pulls with.
type Credentials struct {
	Where string
	// InSpec means that Where names a field of the function's definition.
	InSpec bool
}

// PullFailure explains a container runtime's failure to pull an image.
func PullFailure(image, cause string, credentials Credentials) *problem.Error {
	cause = strings.TrimPrefix(pullLayers.ReplaceAllString(cause, ""), image+": ")
	failure := problem.Errorf(fnfleetv1.ReasonImagePullFailed, "cannot pull image %s: %.600s", image, cause)

	// A repository may have a word such as "denied" in its name, so that is taken out first.
	repository, _, _ := strings.Cut(image, "@")
	_, path, _ := strings.Cut(repository, "/")
	words := strings.ReplaceAll(cause, "/"+path, "/")
	for _, refusal := range pullRefusals {
		if refusal.text.MatchString(words) {
			failure.Fix, failure.FixInSpec = refusal.fix(credentials)
			return failure.AsPermanent()
		}
	}
	return failure.WithFix("check that the machine which runs pods reaches and trusts the registry")
}

// OutOfMemory is the error of a pod, or a process in it, that the kernel killed for its memory.
func OutOfMemory() *problem.Error {
	return problem.Errorf(fnfleetv1.ReasonOutOfMemory, "it ran out of memory").
		WithSpecFix("raise spec.resources.limits.memory, or lower spec.pods.concurrency")
}
