package definition

import (
	"fmt"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
)

func validateMatches(s *v1alpha1.FunctionSpec) error {
	for i, m := range s.Matches {
		path := fmt.Sprintf("spec.matches[%d]", i)
		name, anyPrefix := strings.CutPrefix(m.Image, "*/")
		wildcard := m.Image == "*" || anyPrefix && !strings.Contains(name, "/") && image.IsRepository(name)
		switch _, err := semver.NewConstraint(m.Versions); {
		case wildcard && !s.IsProfile():
			return Faultf(path, "has the image %q, and only a profile may have a wildcard; write the whole repository", m.Image)
		case !wildcard && !image.IsRepository(m.Image):
			return Faultf(path, "has the image %q; write a repository with no tag, such as ghcr.io/example/set-team, and put tags under versions", m.Image)
		case err != nil && m.Versions != "":
			return Faultf(path, "has the versions %q; write a semver range such as \">=1.2 <2\"", m.Versions)
		case m.Tag != "" && m.Versions != "":
			return Faultf(path, "has both tag and versions; remove one")
		case m.Tag != "" && !image.IsTag(m.Tag):
			return Faultf(path, "has the tag %q; write one tag, such as v1.2.3, and put a range under versions", m.Tag)
		}
	}
	return nil
}

func validateProfile(s *v1alpha1.FunctionSpec) error {
	switch _, err := image.Parse(s.Pods.WarmUp); {
	case s.IsProfile() && s.Pods.Min > 0:
		return Faultf("spec.pods.min", "is for a function that names what to run; set spec.image, or use spec.pods.warmUp")
	case s.Pods.WarmUp == "":
	case !s.IsProfile():
		return Faultf("spec.pods.warmUp", "is for a profile; use spec.pods.min")
	case err != nil:
		return Faultf("spec.pods.warmUp", "is %q; write an image, such as ghcr.io/example/set-team:v1", s.Pods.WarmUp)
	}
	return nil
}
