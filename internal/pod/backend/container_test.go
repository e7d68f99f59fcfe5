package backend_test

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestEachResourceOverridesItsOwnDefault(t *testing.T) {
	for name, tc := range map[string]struct{ template, function, want string }{
		"none":                              {"", "", "10m 64Mi 0 1Gi"},
		"one limit":                         {"", "limits: {cpu: 2}", "10m 64Mi 2 1Gi"},
		"one request":                       {"", "requests: {memory: 100Mi}", "10m 100Mi 0 1Gi"},
		"a request over the default limit":  {"", "requests: {memory: 3Gi}", "10m 3Gi 0 3Gi"},
		"a limit under the default request": {"", "limits: {memory: 32Mi}", "10m 32Mi 0 32Mi"},
		"a function over a template":        {"{requests: {cpu: 1}, limits: {cpu: 2, memory: 2Gi}}", "limits: {cpu: 500m}", "500m 64Mi 500m 2Gi"},
	} {
		var template, function v1alpha1.Resources
		testkit.Check(t, yaml.Unmarshal([]byte(tc.template), &template))
		testkit.Check(t, yaml.Unmarshal([]byte(tc.function), &function))
		r := backend.Resources(template, function)
		if got := fmt.Sprint(r.Requests.Cpu(), r.Requests.Memory(), r.Limits.Cpu(), r.Limits.Memory()); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestUserOf(t *testing.T) {
	for user, want := range map[string]string{
		"": "65532 65532", "root": "65532 65532", "0:0": "65532 65532", "nobody": "65532 65532", "65532": "65532 65532",
		"1000": "1000 0", "1000:2000": "1000 2000", "1000:staff": "1000 0",
	} {
		if got := fmt.Sprint(backend.UserOf(user)); got != want {
			t.Errorf("%q runs as %s, want %s", user, got, want)
		}
	}
}

func TestPullFailure(t *testing.T) {
	const image = "example.com/not-found/denied@sha256:abc"
	const layers = `rpc error: code = Unknown desc = failed to pull and unpack image "` + image + `": failed to resolve reference "` + image + `": `
	for cause, tc := range map[string]struct {
		fix       string
		permanent bool
	}{
		layers + image + ": not found":                                          {"push it again", true},
		"manifest for " + image + " not found: manifest unknown":                {"push it again", true},
		layers + "pulling from host example.com failed: 401 Unauthorized":       {"the credentials in HERE", true},
		"Get https://example.com/v2/x/manifests/abc: no basic auth credentials": {"the credentials in HERE", true},
		layers + "503 Service Unavailable":                                      {"reaches and trusts", false},
		`Head "https://example.com/v2/not-found/denied/manifests/abc": refused`: {"reaches and trusts", false},
		"x509: certificate signed by unknown authority":                         {"reaches and trusts", false},
	} {
		got := backend.PullFailure(image, cause, backend.Credentials{Where: "HERE", InSpec: true})
		if got.FixInSpec != strings.Contains(tc.fix, "HERE") {
			t.Errorf("%s: FixInSpec is %t", cause, got.FixInSpec)
		}
		if got.Permanent != tc.permanent || !strings.Contains(got.Error(), tc.fix) || !strings.Contains(got.Error(), image) || strings.Contains(got.Error(), "rpc error") {
			t.Errorf("%s: got %+v, want %+v", cause, got, tc)
		}
	}
}
