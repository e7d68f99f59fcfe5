package definition_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/fnfleet/fnfleet/internal/convert/fission"
	"github.com/fnfleet/fnfleet/internal/convert/functionconfig"
	"github.com/fnfleet/fnfleet/internal/convert/kyma"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// A definition of any format is refused in one line, or is a function that the catalog and "fnfleet convert" keep whole.
func FuzzDefinitions(f *testing.F) {
	for _, example := range testkit.Must(filepath.Glob("../../../examples/*.yaml")) {
		f.Add(testkit.Must(os.ReadFile(example)))
	}
	f.Add([]byte(`
apiVersion: fnfleet.dev/v1alpha1
kind: Function
metadata: {name: a, labels: &labels {b: c}}
spec:
  image: ghcr.io/team/a:~1.2
  protocol: http
  args: [1.10, no, ~]
  env: [{name: A, valueFrom: {secretKeyRef: {name: a, key: b}}}]
  cache: {ttl: 1m, maxSize: 1Mi}
  pods: {min: 1, max: 2, idleTimeout: 1h}
  resources: {limits: {cpu: 500m}}
  podLabels: *labels
  mounts: [{path: /a, secret: b}]
  tolerations: [{key: a, tolerationSeconds: 1}]
`))
	formats := functionconfig.DefaultRunner().Formats()
	maps.Copy(formats, kyma.Formats())
	maps.Copy(formats, fission.Formats())
	f.Fuzz(func(t *testing.T, text []byte) {
		objects, err := formats.Parse(text)
		if err != nil {
			if strings.Contains(err.Error(), "\n") {
				t.Fatalf("got error %q, want one line", err)
			}
			return
		}
		for _, function := range definition.FunctionsOf(objects) {
			for _, written := range [][]byte{testkit.Must(json.Marshal(function)), testkit.Must(definition.Encode(function))} {
				if again, err := definition.Parse(written); err != nil || !equality.Semantic.DeepEqual(again[0].Spec, function.Spec) {
					t.Fatalf("%s\nreads back as %v, %v", written, again, err)
				}
			}
		}
	})
}
