package definition

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/code/source"
)

const (
	// codeDir is where a pod gets a function's code.
	codeDir = "/userfunc"
	// portReference is how a command learns the port to listen on.
	portReference = "$(FNFLEET_PORT)"
	// longestWait bounds a load, a build and a grace period.
	longestWait = 24 * time.Hour

	runtimes = "nodejs or python, with or without a version as in nodejs24 and python313, or fission-v1 or fission-v2"
)

var ownRuntime = regexp.MustCompile(`^(nodejs([1-9][0-9])?|python(3[0-9]{1,2})?)$`)

func validateSource(s *v1alpha1.FunctionSpec) error {
	if s.Source == nil {
		return rejectSourceFields(s)
	}
	if s.Protocol != v1alpha1.ProtocolHTTP {
		return Errorf("spec.protocol", "is %q, and a function with source speaks http; remove it", s.Protocol)
	}
	return cmp.Or(
		validateLocation(s.Source),
		validateRuntime(s),
		validateHandler(s.Handler),
		validateBuild(s),
		validateCodeDir(s.Mounts),
		within("spec.loadTimeout", s.LoadTimeout.Duration, time.Millisecond, longestWait),
		within("spec.pods.generic", *cmp.Or(s.Pods.Generic, new(int32)), 0, MostPods),
	)
}

// rejectSourceFields fails if a function without source sets a field that needs it.
func rejectSourceFields(s *v1alpha1.FunctionSpec) error {
	const needsSource = "is for a function with source; set spec.source, or remove it"
	switch {
	case s.Runtime != "":
		return Errorf("spec.runtime", needsSource)
	case s.Handler != "":
		return Errorf("spec.handler", needsSource)
	case s.Build != nil:
		return Errorf("spec.build", needsSource)
	case s.LoadTimeout != nil:
		return Errorf("spec.loadTimeout", needsSource)
	case s.Pods.Generic != nil:
		return Errorf("spec.pods.generic", needsSource)
	}
	return nil
}

func validateLocation(code *v1alpha1.Source) error {
	field, advice := source.Validate(code)
	field = strings.TrimSuffix("spec.source."+field, ".")
	switch {
	case advice == "":
		return nil
	case strings.Contains(advice, "; "): // a cause, and then the fix
		return Errorf(field, "is invalid: %s", advice)
	}
	return Errorf(field, "is invalid; %s", advice)
}

func validateRuntime(s *v1alpha1.FunctionSpec) error {
	switch {
	case s.Runtime == "":
		return Errorf("spec.runtime", "is missing; name what loads the source: %s", runtimes)
	case ownRuntime.MatchString(string(s.Runtime)):
		const notForRuntime = "is not for the runtime %s, which starts its own server; remove it"
		switch {
		case len(s.Command) > 0:
			return Errorf("spec.command", notForRuntime, s.Runtime)
		case len(s.Args) > 0:
			return Errorf("spec.args", notForRuntime, s.Runtime)
		case s.Port != 0:
			return Errorf("spec.port", notForRuntime, s.Runtime)
		}
	case s.Runtime != v1alpha1.RuntimeFissionV1 && s.Runtime != v1alpha1.RuntimeFissionV2:
		return Errorf("spec.runtime", "is %q; use %s", s.Runtime, runtimes)
	case s.Image != "":
	case len(s.Command) == 0:
		return Errorf("spec.runtime", "is %s, which needs an environment; "+
			"set spec.image to its image or, on a machine without containers, spec.command to its server", s.Runtime)
	case !slices.ContainsFunc(s.Command, func(word string) bool { return strings.Contains(word, portReference) }):
		return Errorf("spec.command",
			"does not tell the environment where to listen; pass it %s, as in [node, /path/to/server.js, --port, %[1]q]", portReference)
	}
	return nil
}

// validateHandler leaves the form to the runtime, as each Fission environment has its own.
func validateHandler(handler string) error {
	if len(handler) > 512 || strings.ContainsFunc(handler, unicode.IsControl) {
		return Errorf("spec.handler", "is %.40q; write FILE.FUNCTION on one line of up to 512 bytes, such as handler.main", handler)
	}
	return nil
}

func validateBuild(s *v1alpha1.FunctionSpec) error {
	b := s.Build
	if b == nil {
		return nil
	}
	switch _, err := image.Parse(b.Image); {
	case err != nil && b.Image != "":
		return Errorf("spec.build.image", malformedImage, b.Image)
	case len(b.Command) == 0 && !ownRuntime.MatchString(string(s.Runtime)):
		return Errorf("spec.build.command", "is missing, and the runtime %s has no build of its own; "+
			"name the builder's program, as in \"command: [build]\", or remove spec.build", s.Runtime)
	case len(b.Command) > 0 && b.Command[0] == "":
		return Errorf("spec.build.command", "has no program; name one, as in \"command: [npm, ci]\", or remove it")
	case strings.ContainsRune(strings.Join(b.Command, ""), 0):
		return Errorf("spec.build.command", "holds a NUL character; remove it")
	case b.Timeout != nil:
		if err := within("spec.build.timeout", b.Timeout.Duration, time.Millisecond, longestWait); err != nil {
			return err
		}
	}
	return cmp.Or(validateEnv("spec.build", b.Env), validateEnvSources("spec.build", b.Env, nil),
		validateResources("spec.build.resources", b.Resources))
}

func validateCodeDir(mounts []v1alpha1.Mount) error {
	for i, m := range mounts {
		if strings.HasPrefix(path.Clean(m.Path)+"/", codeDir+"/") {
			return Errorf(fmt.Sprintf("spec.mounts[%d]", i), "has the path %q, where the function's code goes; mount it outside %s", m.Path, codeDir)
		}
	}
	return nil
}
