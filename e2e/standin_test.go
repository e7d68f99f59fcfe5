//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestABuiltInSaysThatItStoodIn(t *testing.T) {
	const (
		image = "gcr.io/kpt-fn/set-namespace:v0.4.1"
		// The tag moves both resources, and the bare name refuses to.
		twoUpstreams = `apiVersion: config.kubernetes.io/v1
kind: ResourceList
items:
- {apiVersion: v1, kind: Pod, metadata: {name: a, annotations: {internal.kpt.dev/upstream-identifier: "|Pod|one|a"}}}
- {apiVersion: v1, kind: Pod, metadata: {name: b, annotations: {internal.kpt.dev/upstream-identifier: "|Pod|two|b"}}}
`
	)
	c := newCluster(t).startSized(1, 1, 1)
	got := c.cli(twoUpstreams, "run", image, "--", "namespace=prod")
	if got.code != 0 || strings.Count(got.stdout, "namespace: prod}") < 2 || strings.Count(got.stderr, "The built-in set-namespace stood in") != 1 {
		t.Errorf("with the tag, got %+v", got)
	}
	if got := c.cli(twoUpstreams, "run", "set-namespace", "--", "namespace=prod"); got.code != 1 || strings.Contains(got.stderr, "stood in") {
		t.Errorf("with the bare name, got %+v", got)
	}

	// This fails for want of a config. Its retry is still a call to the tag.
	id := strings.TrimSpace(c.succeeds("", "submit", image, c.write("list.yaml", twoUpstreams)))
	c.mentions(c.cli("", "result", id, "--wait", "-o", "json").stdout, `"builtin": "set-namespace"`)
	c.mentions(c.succeeds("", "describe", id), "set-namespace, which stood in")
	if retry := testkit.Must(c.other.Retry(c.ctx, id)); retry.GetBuiltin() != "set-namespace" {
		t.Errorf("the retry is %v", retry)
	}
}
