package definition

import (
	"cmp"
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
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
		validateSteps(f),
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
		validateRetry(s.Retry),
		validateSchedules(s),
		validateRollout(s),
		validateRate("spec.rate", s.Rate),
		validateRate("spec.perKey.rate", s.PerKey.Rate),
		within("spec.perKey.concurrency", s.PerKey.Concurrency, 0, MostPods*MostPods),
		within("spec.perKey.maxQueued", s.PerKey.MaxQueued, 0, 999_999_999),
		validateKeep("spec.keep.succeeded", s.Keep.Succeeded),
		validateKeep("spec.keep.failed", s.Keep.Failed),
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
		return Errorf("metadata.name", "is %q; use lower-case letters, digits, '-' and '.', with a letter or digit at each end", name)
	}
	return nil
}

func within[T cmp.Ordered](path string, value, least, most T) error {
	if value < least || value > most {
		return Errorf(path, "is %v; use a value from %v to %v", value, least, most)
	}
	return nil
}

func validateProgram(s *v1alpha1.FunctionSpec) error {
	switch s.Protocol {
	case "", v1alpha1.ProtocolKRM, v1alpha1.ProtocolStdio, v1alpha1.ProtocolCrossplane, v1alpha1.ProtocolHTTP:
	default:
		return Errorf("spec.protocol", "is %q; use krm, stdio, crossplane or http", s.Protocol)
	}
	if s.Builtin == "" {
		runsNothing := len(s.Command) == 0 && s.Image == "" && s.Source == nil && s.Endpoint == "" && !s.IsPipeline()
		if runsNothing && !s.IsProfile() || len(s.Command) > 0 && s.Command[0] == "" {
			return Errorf("spec.command", "is missing; "+
				"name the program to run, as in \"command: [tr, a-z, A-Z]\", or set spec.image, spec.source, spec.endpoint, spec.builtin or spec.steps")
		}
		if strings.ContainsRune(strings.Join(slices.Concat(s.Command, s.Args), "")+s.WorkingDir, 0) {
			return Errorf("spec.command", "or its arguments or folder hold a NUL character; remove it")
		}
		return nil
	}
	if !slices.Contains(builtin.Names(), s.Builtin) {
		return Errorf("spec.builtin", "is %q; use one of %s", s.Builtin, strings.Join(builtin.Names(), ", "))
	}
	if s.Image != "" || len(s.Command) > 0 || len(s.Env) > 0 || s.WorkingDir != "" || s.Protocol != v1alpha1.ProtocolKRM {
		return Errorf("spec.builtin", "runs inside the fleet and speaks krm; remove command, image, env, workingDir and protocol, or remove builtin")
	}
	return nil
}

func validateRoot(s *v1alpha1.FunctionSpec) error {
	if s.CommandRoot != "" && (!s.RunsOnWorker() || !filepath.IsAbs(s.CommandRoot) || !filepath.IsAbs(s.Command[0])) {
		return Errorf("spec.commandRoot", "is for a command with no image, and both must be absolute paths; correct or remove it")
	}
	return nil
}

func validateCache(c *v1alpha1.Cache) error {
	if c == nil {
		return nil
	}
	if c.MaxSize.CmpInt64(1<<10) < 0 || c.MaxSize.CmpInt64(1<<40) > 0 {
		return Errorf("spec.cache.maxSize", "is %s bytes; write a size with its unit, such as 32Mi, from 1Ki to 1Ti", c.MaxSize.AsDec())
	}
	return within("spec.cache.ttl", c.TTL.Duration, time.Millisecond, MaxDuration)
}

func validateRollout(s *v1alpha1.FunctionSpec) error {
	const mostSteps = 20
	switch {
	case s.Rollout == nil:
		return nil
	case s.IsProfile():
		return Errorf("spec.rollout", "is for a function that names what to run; set spec.image, or remove it")
	case len(s.Rollout.Steps) == 0 || len(s.Rollout.Steps) > mostSteps:
		return Errorf("spec.rollout.steps", "has %d steps; list from 1 to %d, as in \"steps: [{percent: 10, for: 5m}]\"", len(s.Rollout.Steps), mostSteps)
	}
	least := int32(1)
	for i, step := range s.Rollout.Steps {
		path := fmt.Sprintf("spec.rollout.steps[%d]", i)
		if err := within(path+".percent", step.Percent, least, 100); err != nil {
			return err
		}
		if least = step.Percent; step.For != nil {
			if err := within(path+".for", step.For.Duration, time.Second, MaxDuration); err != nil {
				return err
			}
		} else if i < len(s.Rollout.Steps)-1 {
			return Errorf(path+".for", "is missing, and only the last step may wait for fnfleet promote; write a duration, such as 5m")
		}
	}
	return nil
}

func validateRetry(r *v1alpha1.Retry) error {
	if r == nil {
		return nil
	}
	return cmp.Or(
		within("spec.retry.max", *r.Max, 0, 100),
		within("spec.retry.maxBackoff", r.MaxBackoff.Duration, time.Millisecond, MaxDuration), // before backoff, whose default follows it
		within("spec.retry.backoff", r.Backoff.Duration, time.Millisecond, r.MaxBackoff.Duration),
	)
}

func validateRate(path string, rate v1alpha1.Rate) error {
	switch interval := rate.Interval(); {
	case rate == "":
	case interval == 0:
		return Errorf(path, "is %.80q; write a whole number of starts for each s, m, h or d, such as 10/s, 30/m or 100/15m", rate)
	case interval < v1alpha1.MinInterval || interval > MaxDuration:
		return Errorf(path, "is %s; use a rate from 1/30d to 10000/s, or remove it for no limit", rate)
	}
	return nil
}

func validateKeep(path string, keep *metav1.Duration) error {
	if keep == nil {
		return nil
	}
	return within(path, keep.Duration, time.Second, MaxDuration)
}

func validateEnv(parent string, env []v1alpha1.EnvVar) error {
	seen := map[string]bool{}
	for i, v := range env {
		path := fmt.Sprintf("%s.env[%d]", parent, i)
		switch {
		case len(validation.IsRelaxedEnvVarName(v.Name)) > 0:
			return Errorf(path, "has the name %q; use printable ASCII without '='", v.Name)
		case strings.ContainsRune(v.Value, 0):
			return Errorf(path, "holds a NUL character; remove it")
		case seen[v.Name]:
			return Errorf(path, "sets %s a second time; remove one", v.Name)
		}
		seen[v.Name] = true
	}
	return nil
}

// dnsScheme is what gRPC allows before a host: dns:///, or dns://NAMESERVER/.
var dnsScheme = regexp.MustCompile(`^dns://[\w.:\[\]-]*/`)

func isTarget(endpoint string) bool {
	host, port, err := net.SplitHostPort(dnsScheme.ReplaceAllString(endpoint, ""))
	n, _ := strconv.ParseUint(port, 10, 32)
	// Docker's and compose's names may have underscores.
	name := strings.ToLower(strings.ReplaceAll(strings.TrimSuffix(host, "."), "_", "a"))
	return err == nil && n >= 1 && n <= 65535 && (net.ParseIP(host) != nil || len(validation.IsDNS1123Subdomain(name)) == 0)
}

func validateEndpoint(s *v1alpha1.FunctionSpec) error {
	const needsEndpoint = "is for a function with an endpoint; set spec.endpoint, or remove it"
	switch {
	case s.Endpoint == "" && s.TLS != nil:
		return Errorf("spec.tls", needsEndpoint)
	case s.Endpoint == "" && s.EndpointImage != "":
		return Errorf("spec.endpointImage", needsEndpoint)
	case s.Endpoint == "":
	case !isTarget(s.Endpoint):
		return Errorf("spec.endpoint", "is %q; write HOST:PORT or dns:///HOST:PORT, and for TLS set spec.tls", s.Endpoint)
	case s.Image != "" || len(s.Command)+len(s.Args)+len(s.Env) > 0 || s.Builtin != "" || s.WorkingDir != "":
		return Errorf("spec.endpoint",
			"is a server that someone else runs; remove image, command, args, builtin, env and workingDir, or remove endpoint")
	case s.Protocol == v1alpha1.ProtocolStdio:
		return Errorf("spec.protocol", "is stdio, which no endpoint speaks; use crossplane, or krm for Porch's protocol")
	case s.EndpointImage != "" && s.Protocol != v1alpha1.ProtocolKRM:
		return Errorf("spec.endpointImage", "is for Porch's protocol; remove it, or set spec.protocol to krm")
	case s.Pods.Min > 0:
		return Errorf("spec.pods.min", "keeps nothing warm at an endpoint; remove it")
	}
	return nil
}

func validateHTTP(s *v1alpha1.FunctionSpec) error {
	switch {
	case s.Protocol != v1alpha1.ProtocolHTTP && s.GracePeriod != nil:
		return Errorf("spec.gracePeriod", "is for a function with the protocol http; remove it")
	case s.Protocol != v1alpha1.ProtocolHTTP:
	case s.Endpoint != "":
		return Errorf("spec.endpoint", "is a gRPC server, and this function speaks http; remove it, and set spec.image, spec.command or spec.source")
	case s.Builtin != "":
		return Errorf("spec.builtin", "speaks krm, and this function speaks http; remove it, or remove protocol and source")
	case len(s.Matches) > 0:
		return Errorf("spec.matches", "is for calls that name an image, which never speak http; remove it, and call the function by its name")
	case s.Cache != nil:
		return Errorf("spec.cache",
			"cannot tell which HTTP requests are safe to answer from an earlier response; remove it, and put an HTTP cache before the dispatchers")
	case s.GracePeriod != nil:
		return within("spec.gracePeriod", s.GracePeriod.Duration, 0, longestWait)
	}
	return nil
}

func validateServer(s *v1alpha1.FunctionSpec) error {
	switch {
	case s.IsServer() && s.StartAhead != nil && *s.StartAhead:
		return Errorf("spec.startAhead", "is for a program that serves one call; remove it, and keep a server warm with spec.pods.min")
	case s.SharedProcess && !s.IsServer():
		return Errorf("spec.sharedProcess", "is for a handler from source, and this function is a program that serves one call; remove it")
	case s.Port == 0:
		return nil
	case s.Protocol == v1alpha1.ProtocolHTTP && s.Image == "":
		return Errorf("spec.port", "is for an image, as a command is given a free port; remove it, and listen on $PORT or pass %s", portReference)
	case s.Protocol != v1alpha1.ProtocolCrossplane && s.Protocol != v1alpha1.ProtocolHTTP || s.Image == "" && !s.IsProfile():
		return Errorf("spec.port", "is for an image with the protocol crossplane or http; remove it")
	case s.Port == backend.AgentPort:
		return Errorf("spec.port", "is %d, which is the agent's; have the function listen on another", s.Port)
	}
	return within("spec.port", s.Port, 1, 65535)
}

func validateMatches(s *v1alpha1.FunctionSpec) error {
	for i, m := range s.Matches {
		path := fmt.Sprintf("spec.matches[%d]", i)
		name, anyPrefix := strings.CutPrefix(m.Image, "*/")
		wildcard := m.Image == "*" || anyPrefix && !strings.Contains(name, "/") && image.IsRepository(name)
		switch _, err := semver.NewConstraint(m.Versions); {
		case wildcard && !s.IsProfile():
			return Errorf(path, "has the image %q, and only a profile may have a wildcard; write the whole repository", m.Image)
		case !wildcard && !image.IsRepository(m.Image):
			return Errorf(path, "has the image %q; write a repository with no tag, such as ghcr.io/example/set-team, and put tags under versions",
				m.Image)
		case err != nil && m.Versions != "":
			return Errorf(path, "has the versions %q; write a semver range such as \">=1.2 <2\"", m.Versions)
		case m.Tag != "" && m.Versions != "":
			return Errorf(path, "has both tag and versions; remove one")
		case m.Tag != "" && !image.IsTag(m.Tag):
			return Errorf(path, "has the tag %q; write one tag, such as v1.2.3, and put a range under versions", m.Tag)
		}
	}
	return nil
}

func validateProfile(s *v1alpha1.FunctionSpec) error {
	switch _, err := image.Parse(s.Pods.WarmUp); {
	case s.IsProfile() && s.Pods.Min > 0:
		return Errorf("spec.pods.min", "is for a function that names what to run; set spec.image, or use spec.pods.warmUp")
	case s.Pods.WarmUp == "":
	case !s.IsProfile():
		return Errorf("spec.pods.warmUp", "is for a profile; use spec.pods.min")
	case err != nil:
		return Errorf("spec.pods.warmUp", "is %q; write an image, such as ghcr.io/example/set-team:v1", s.Pods.WarmUp)
	}
	return nil
}
