package docker

import (
	"strings"
	"testing"

	"go.uber.org/goleak"
	"sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func settingsOf(t *testing.T, text string) (settings v1alpha1.PodSettings) {
	t.Helper()
	testkit.Check(t, yaml.UnmarshalStrict([]byte(text), &settings))
	return settings
}

func poolOf(c pool.Container, command ...string) *pool.Pool {
	return pool.New(pool.Spec{Function: "test", Protocol: v1alpha1.ProtocolStdio, Command: command, Container: &c}, pool.Limits{}, 1)
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got error %v, want one line with %q", err, part)
		}
	}
}
