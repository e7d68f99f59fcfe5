package definition

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/pod/builtin"
)

// MaxDuration bounds every timeout, delay and deadline.
const MaxDuration = 30 * 24 * time.Hour

// MostPods bounds a pool's pods, and a pod's slots: scripts walk a pool's pods while they hold Redis.
const MostPods = 1000

// Validate checks a function whose defaults are filled in.
func Validate(f *v1alpha1.Function) error {
	s := &f.Spec
	return cmp.Or(
		validateName(f.Name),
		validateSource(s),
		validateHTTP(s),
		validateEndpoint(s),
		validateProgram(s),
		validateServer(s),
		validateRoot(s),
		validateProfile(s),
		validateImage(s),
		validateEnv("spec", s.Env),
		validateMatches(s),
		validateCache(s.Cache),
		within("spec.timeout", s.Timeout.Duration, time.Millisecond, MaxDuration),
		within("spec.maxAttempts", *s.MaxAttempts, 1, 100),
		within("spec.maxQueued", *s.MaxQueued, 1, 999_999_999),
		within("spec.pods.min", s.Pods.Min, 0, MostPods), // before max, whose default follows it
		within("spec.pods.max", *s.Pods.Max, 1, MostPods),
		within("spec.pods.min", s.Pods.Min, 0, *s.Pods.Max),
		within("spec.pods.concurrency", *s.Pods.Concurrency, 1, MostPods),
		within("spec.pods.burst", s.Pods.Burst, 0, MostPods),
		within("spec.pods.idleTimeout", s.Pods.IdleTimeout.Duration, 0, MaxDuration),
		within("spec.pods.maxCalls", s.Pods.MaxCalls, 0, 999_999_999),
	)
}

func validateName(name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return Faultf("metadata.name", "is %q; use lower-case letters, digits, '-' and '.', with a letter or digit at each end", name)
	}
	return nil
}

func within[T cmp.Ordered](path string, value, least, most T) error {
	if value < least || value > most {
		return Faultf(path, "is %v; use a value from %v to %v", value, least, most)
	}
	return nil
}

func validateProgram(s *v1alpha1.FunctionSpec) error {
	if !slices.Contains([]v1alpha1.Protocol{"", v1alpha1.ProtocolKRM, v1alpha1.ProtocolStdio, v1alpha1.ProtocolCrossplane, v1alpha1.ProtocolHTTP}, s.Protocol) {
		return Faultf("spec.protocol", "is %q; use krm, stdio, crossplane or http", s.Protocol)
	}
	if s.Builtin == "" {
		if len(s.Command) == 0 && s.Image == "" && s.Source == nil && s.Endpoint == "" && !s.IsProfile() || len(s.Command) > 0 && s.Command[0] == "" {
			return Faultf("spec.command", "is missing; name the program to run, as in \"command: [tr, a-z, A-Z]\", or set spec.image, spec.source, spec.endpoint or spec.builtin")
		}
		if strings.ContainsRune(strings.Join(slices.Concat(s.Command, s.Args), "")+s.WorkingDir, 0) {
			return Faultf("spec.command", "or its arguments or folder hold a NUL character; remove it")
		}
		return nil
	}
	if !slices.Contains(builtin.Names(), s.Builtin) {
		return Faultf("spec.builtin", "is %q; use one of %s", s.Builtin, strings.Join(builtin.Names(), ", "))
	}
	if s.Image != "" || len(s.Command) > 0 || len(s.Env) > 0 || s.WorkingDir != "" || s.Protocol != v1alpha1.ProtocolKRM {
		return Faultf("spec.builtin", "runs inside the fleet and speaks krm; remove command, image, env, workingDir and protocol, or remove builtin")
	}
	return nil
}

func validateRoot(s *v1alpha1.FunctionSpec) error {
	if s.CommandRoot != "" && (!s.RunsOnWorker() || !filepath.IsAbs(s.CommandRoot) || !filepath.IsAbs(s.Command[0])) {
		return Faultf("spec.commandRoot", "is for a command with no image, and both must be absolute paths; correct or remove it")
	}
	return nil
}

func validateCache(c *v1alpha1.Cache) error {
	if c == nil {
		return nil
	}
	if c.MaxSize.CmpInt64(1<<10) < 0 || c.MaxSize.CmpInt64(1<<40) > 0 {
		return Faultf("spec.cache.maxSize", "is %s bytes; write a size with its unit, such as 32Mi, from 1Ki to 1Ti", c.MaxSize.AsDec())
	}
	return within("spec.cache.ttl", c.TTL.Duration, time.Millisecond, MaxDuration)
}

func validateEnv(parent string, env []v1alpha1.EnvVar) error {
	seen := map[string]bool{}
	for i, v := range env {
		path := fmt.Sprintf("%s.env[%d]", parent, i)
		switch {
		case len(validation.IsRelaxedEnvVarName(v.Name)) > 0:
			return Faultf(path, "has the name %q; use printable ASCII without '='", v.Name)
		case strings.ContainsRune(v.Value, 0):
			return Faultf(path, "holds a NUL character; remove it")
		case seen[v.Name]:
			return Faultf(path, "sets %s a second time; remove one", v.Name)
		}
		seen[v.Name] = true
	}
	return nil
}
