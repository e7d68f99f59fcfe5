package calls

import (
	"errors"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

func TestDeployNamesFlagsInPlaceOfFieldsAndKeepsTheUsersValues(t *testing.T) {
	variable := v1alpha1.EnvVar{Name: "spec.image"}
	for _, tc := range []struct {
		name       string
		given      v1alpha1.FunctionSpec
		cause, fix string
	}{
		{"hello", v1alpha1.FunctionSpec{Runtime: "spec.env"}, `--runtime is "spec.env"`, "use "},
		{"spec.env!", v1alpha1.FunctionSpec{Runtime: "nodejs"}, `NAME is "spec.env!"`, "use lower-case letters"},
		{
			"hello", v1alpha1.FunctionSpec{Runtime: "nodejs", Env: []v1alpha1.EnvVar{variable, variable}},
			"--env[1] sets spec.image a second time", "remove one",
		},
		{
			"hello", v1alpha1.FunctionSpec{Runtime: "fission-v2"},
			"--runtime is fission-v2, which needs an environment", "set --base-image to its image",
		},
	} {
		d := deployment{name: tc.name, path: t.TempDir(), given: tc.given}
		f := &v1alpha1.Function{}
		f.Name = tc.name
		_, err := d.change(nil, f)
		if !errors.Is(err, problem.InvalidArgument) {
			t.Errorf("got %v, want an invalid argument: %s", err, tc.cause)
		} else if got := problem.From(err); got.Cause.Error() != tc.cause || !strings.HasPrefix(got.Fix, tc.fix) {
			t.Errorf("got the cause %q and the fix %q, want %q and one that begins %q", got.Cause, got.Fix, tc.cause, tc.fix)
		}
	}
}
