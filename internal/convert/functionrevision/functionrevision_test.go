package functionrevision

import (
	stdcmp "cmp"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const healthy = "conditions: [{type: RevisionHealthy, status: 'True'}]"

func parse[T any](t *testing.T, objects ...string) (all []*T) {
	t.Helper()
	for _, object := range objects {
		all = append(all, new(T))
		testkit.Check(t, yaml.Unmarshal([]byte(object), all[len(all)-1]))
	}
	return all
}

func runtimeConfig(name, template string) string {
	return "{metadata: {name: " + name + "}, spec: {deploymentTemplate: {spec: {replicas: 3, template: " + template + "}}}}"
}

func TestTranslate(t *testing.T) {
	settings := Settings{
		Runtimes: parse[RuntimeConfig](t,
			runtimeConfig("full", `{metadata: {labels: {a: b}}, spec: {serviceAccountName: own, nodeSelector: {c: d}, imagePullSecrets: [{name: first}],
			  volumes: [{name: v, secret: {secretName: s}}, {name: unused, emptyDir: {}}],
			  containers: [{name: package-runtime, args: [--debug], env: [{name: A, value: b}, {name: FUNCTION_NAME, value: other}],
			    resources: {limits: {memory: 1Gi}}, volumeMounts: [{name: v, mountPath: /s, subPath: k}]}]}}`),
			runtimeConfig("mirror", `{spec: {containers: [{name: package-runtime, image: "mirror.test/other:v2"}]}}`),
			runtimeConfig("sidecar", `{spec: {volumes: [{name: tmp, emptyDir: {}}],
			  containers: [{name: proxy}, {name: package-runtime, volumeMounts: [{name: tmp, mountPath: /tmp}]}]}}`),
			runtimeConfig("bad", `{spec: {containers: [{name: package-runtime, resources: {limits: {cpu: "1e1.5"}}}]}}`),
		),
		Images: parse[ImageConfig](t,
			`spec: {matchImages: [{prefix: private.test/}], registry: {authentication: {pullSecretRef: {name: short}}}, runtime: {configRef: {name: mirror}}}`,
			`spec: {matchImages: [{prefix: x}, {prefix: private.test/team}], registry: {authentication: {pullSecretRef: {name: long}}}}`,
		),
	}
	const names = "{name: FUNCTION_NAME, value: f}, {name: REVISION_NAME, value: f-1}, {name: REVISION_UID, value: u}"
	for name, tc := range map[string]struct{ runtime, annotation, spec, status, want, wantErr string }{
		"plain":     {want: "image: a.test/f:v1, timeout: 2m, env: [" + names + "]"},
		"rewritten": {status: healthy + ", resolvedImage: 'b.test/f:v1'", want: "image: b.test/f:v1, timeout: 2m, env: [" + names + "]"},
		"a runtime config": {runtime: "full", spec: "image: 'a.test/f:v1', packagePullSecrets: [{name: second}]",
			want: `image: a.test/f:v1, timeout: 2m, args: [--debug], env: [{name: A, value: b}, ` + names + `], podLabels: {a: b}, serviceAccountName: own,
			  nodeSelector: {c: d}, imagePullSecrets: [{name: first}, {name: second}], resources: {limits: {memory: 1Gi}}, mounts: [{path: /s, key: k, secret: s}]`},
		"image configs": {runtime: "full", spec: "image: 'private.test/team/f:v1'",
			want: "image: mirror.test/other:v2, timeout: 2m, imagePullSecrets: [{name: long}], env: [" + names + "]"},
		"the annotation": {annotation: "# warm\r\npods: {min: 1}\r\ncache: {}\r\ntimeout: 5s\r\nargs: [1.10, no]\r\n",
			want: "image: a.test/f:v1, timeout: 5s, pods: {min: 1}, cache: {}, args: ['1.10', 'no'], env: [" + names + "]"},
		"a template has the rest": {runtime: "sidecar", annotation: `{"podTemplate": "own"}`, want: "image: a.test/f:v1, timeout: 2m, podTemplate: own, env: [" + names + "]"},

		"no image":           {spec: "image: ' '", status: "conditions: []", wantErr: "has no image; set spec.package of the Function f"},
		"not verified":       {status: "conditions: [{type: RevisionHealthy, status: 'False'}]", wantErr: ErrPending.Error()},
		"not an image":       {spec: "image: Not An Image", wantErr: `spec.image is "Not An Image"`},
		"no runtime config":  {runtime: "absent", wantErr: "no DeploymentRuntimeConfig absent"},
		"a bad value":        {runtime: "bad", wantErr: "cannot read the DeploymentRuntimeConfig bad"},
		"a sidecar":          {runtime: "sidecar", wantErr: "the container proxy, the volume tmp from the DeploymentRuntimeConfig sidecar"},
		"a misspelt field":   {annotation: "pods: {minimum: 1}", wantErr: "fnfleet.dev/spec of the Function f: spec.pods.minimum is an unknown field"},
		"not a mapping":      {annotation: "cache", wantErr: `write fields as "name: value"`},
		"another image":      {annotation: "image: other:v1", wantErr: "image, protocol and matches cannot be set"},
		"an endpoint":        {annotation: "endpoint: a:1", wantErr: "spec.endpoint"},
		"a value over bound": {annotation: "pods: {min: 2, max: 1}", wantErr: "spec.pods.min is 2"},
	} {
		t.Run(name, func(t *testing.T) {
			f := &Function{}
			f.Name, f.Annotations, f.Spec.RuntimeConfigRef.Name = "f", map[string]string{AnnotationSpec: tc.annotation}, tc.runtime
			got, err := settings.Translate(f, parse[Revision](t, "{metadata: {name: f-1, uid: u}, spec: {"+stdcmp.Or(tc.spec, "image: 'a.test/f:v1'")+"}, status: {"+stdcmp.Or(tc.status, healthy)+"}}")[0])
			if tc.wantErr != "" {
				if err == nil || !strings.Contains(err.Error(), tc.wantErr) || errors.Is(err, ErrPending) != (tc.wantErr == ErrPending.Error()) {
					t.Fatalf("got %v, want an error with %q", err, tc.wantErr)
				}
				return
			}
			testkit.Check(t, err)
			want := testkit.Must(definition.Parse([]byte("{apiVersion: fnfleet.dev/v1alpha1, kind: Function, metadata: {name: f}, spec: {protocol: crossplane, " + strings.ReplaceAll(tc.want, "\t", "") + "}}")))
			if diff := cmp.Diff(want[0].Spec, got.Spec); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestTheLaterOfTwoActiveRevisionsCounts(t *testing.T) {
	revisions := parse[Revision](t, "spec: {desiredState: Active, revision: 2}", "spec: {desiredState: Active, revision: 1}", "spec: {desiredState: Inactive, revision: 3}",
		"{metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}, spec: {desiredState: Active, revision: 4}}")
	if got := Active(revisions); got != revisions[0] {
		t.Errorf("got %+v, want revision 2", got)
	}
	if got := Active(revisions[2:]); got != nil {
		t.Errorf("got %+v, want none", got)
	}
}
