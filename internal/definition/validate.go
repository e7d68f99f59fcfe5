package definition

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/builtin"
	"github.com/fnfleet/fnfleet/internal/image"
)

// MaxDuration bounds every timeout, delay and deadline.
const MaxDuration = 30 * 24 * time.Hour

// mostPods bounds a pool's pods, and a pod's slots: scripts walk a pool's pods while they hold Redis.
const mostPods = 1000

// Validate checks a function whose defaults are filled in.
func Validate(f *v1alpha1.Function) error {
	if len(validation.IsDNS1123Subdomain(f.Name)) > 0 {
		return faultf("metadata.name", "is %q; use lower-case letters, digits, '-' and '.', with a letter or digit at each end", f.Name)
	}
	s := &f.Spec
	return cmp.Or(
		validateProgram(s),
		validateImage(s),
		validateEnv(s.Env),
		validateMatches(s.Matches),
		within("spec.timeout", s.Timeout.Duration, time.Millisecond, MaxDuration),
		within("spec.maxAttempts", *s.MaxAttempts, 1, 100),
		within("spec.maxQueued", *s.MaxQueued, 1, 999_999_999),
		within("spec.pods.min", s.Pods.Min, 0, mostPods), // before max, whose default follows it
		within("spec.pods.max", *s.Pods.Max, 1, mostPods),
		within("spec.pods.min", s.Pods.Min, 0, *s.Pods.Max),
		within("spec.pods.concurrency", *s.Pods.Concurrency, 1, mostPods),
		within("spec.pods.idleTimeout", s.Pods.IdleTimeout.Duration, 0, MaxDuration),
		within("spec.pods.maxCalls", s.Pods.MaxCalls, 0, 999_999_999),
	)
}

func within[T cmp.Ordered](path string, value, least, most T) error {
	if value < least || value > most {
		return faultf(path, "is %v; use a value from %v to %v", value, least, most)
	}
	return nil
}

func validateProgram(s *v1alpha1.FunctionSpec) error {
	if s.Protocol != v1alpha1.ProtocolKRM && s.Protocol != v1alpha1.ProtocolStdio {
		return faultf("spec.protocol", "is %q; use krm or stdio", s.Protocol)
	}
	if s.Builtin == "" {
		if len(s.Command) == 0 && s.Image == "" || len(s.Command) > 0 && s.Command[0] == "" {
			return faultf("spec.command", "is missing; name the program to run, as in \"command: [tr, a-z, A-Z]\", or set spec.image or spec.builtin")
		}
		if strings.ContainsRune(strings.Join(slices.Concat(s.Command, s.Args), "")+s.WorkingDir, 0) {
			return faultf("spec.command", "or its arguments or folder hold a NUL character; remove it")
		}
		return nil
	}
	if _, ok := builtin.Lookup(s.Builtin); !ok {
		return faultf("spec.builtin", "is %q; use one of %s", s.Builtin, strings.Join(builtin.Names(), ", "))
	}
	if s.Image != "" || len(s.Command) > 0 || len(s.Env) > 0 || s.WorkingDir != "" || s.Protocol != v1alpha1.ProtocolKRM {
		return faultf("spec.builtin", "runs inside the fleet and speaks krm; remove command, image, env, workingDir and protocol, or remove builtin")
	}
	return nil
}

func validateEnv(env []v1alpha1.EnvVar) error {
	seen := map[string]bool{}
	for i, v := range env {
		path := fmt.Sprintf("spec.env[%d]", i)
		switch {
		case len(validation.IsRelaxedEnvVarName(v.Name)) > 0:
			return faultf(path, "has the name %q; use printable ASCII without '='", v.Name)
		case strings.ContainsRune(v.Value, 0):
			return faultf(path, "holds a NUL character; remove it")
		case seen[v.Name]:
			return faultf(path, "sets %s a second time; remove one", v.Name)
		}
		seen[v.Name] = true
	}
	return nil
}

func validateMatches(matches []v1alpha1.ImageMatch) error {
	for i, m := range matches {
		path := fmt.Sprintf("spec.matches[%d]", i)
		if ref, err := image.Parse(m.Image); err != nil || ref != (image.Reference{Repository: ref.Repository}) {
			return faultf(path, "has the image %q; write a repository with no tag, such as ghcr.io/example/set-team, and put tags under versions", m.Image)
		}
		if _, err := semver.NewConstraint(m.Versions); err != nil && m.Versions != "" {
			return faultf(path, "has the versions %q; write a semver range such as \">=1.2 <2\"", m.Versions)
		}
	}
	return nil
}
