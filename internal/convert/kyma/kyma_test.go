package kyma_test

import (
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/convert/kyma"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/function/definition/definitiontest"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const typeLines = "apiVersion: serverless.kyma-project.io/v1alpha2\nkind: Function\n"

// bare returns a Function whose spec has these lines, the first of them on line 5.
func bare(spec ...string) definition.File {
	return definition.File{Path: "fn.yaml", Content: typeLines + "metadata: {name: fn}\nspec:\n  " + strings.Join(spec, "\n  ") + "\n"}
}

// with puts lines into a valid Function, from line 7 on.
func with(lines ...string) definition.File {
	return bare(append([]string{"runtime: nodejs24", "source: {inline: {source: code}}"}, lines...)...)
}

// git has the repository's fields from line 8 on.
func git(lines ...string) definition.File {
	return bare("runtime: nodejs24", "source:", "  gitRepository:\n      "+strings.Join(lines, "\n      "))
}

func TestConversion(t *testing.T) {
	for name, tc := range map[string]struct {
		file  definition.File
		want  string
		notes []string
	}{
		"defaults": {with(), `protocol: http, runtime: nodejs24, image: null, source: {inline: {handler.js: code}}, build: null, timeout: 3m0s, loadTimeout: 2m30s, sharedProcess: true,
			resources: {requests: {cpu: 400m, memory: 512Mi}, limits: {cpu: 800m, memory: 1Gi}},
			pods: {min: 1, max: 1, concurrency: 16, burst: 100, idleTimeout: 30m0s}`, nil},
		"Node's dependencies": {
			bare("runtime: nodejs22", `source: {inline: {source: code, dependencies: "{}"}}`), `source: {inline: {handler.js: code, package.json: "{}"}}`, nil,
		},
		"Python's dependencies": {
			bare("runtime: python312", `source: {inline: {source: " a\n\tb \n\n", dependencies: six}}`), `source: {inline: {handler.py: " a\n\tb \n\n", requirements.txt: six}},
				env: [{name: FUNC_JOIN_LISTS, value: "true"}]`, nil,
		},
		"another image": {with("runtimeImageOverride: example.com/node:1"), "image: example.com/node:1", []string{"line 7: Function fn: spec.runtimeImageOverride"}},
		"Git with a password": {
			git("url: https://example.com/a.git", "baseDir: /fns/a/", "reference: 1.10", "auth: {type: basic, secretName: login}"),
			`source: {git: {url: "https://example.com/a.git", baseDir: fns/a, ref: "1.10", secret: login, interval: 1m0s}}`, nil,
		},
		"Git with a key": {
			git("url: git@example.com:a.git", "baseDir: /", "reference: main", "auth: {type: key, secretName: key}"),
			`source: {git: {url: "git@example.com:a.git", ref: main, secret: key, interval: 1m0s}}`, []string{"known_hosts"},
		},
		"a preset": {
			with("resourceConfiguration: {function: {profile: XS}, build: {profile: fast}}"),
			"resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {cpu: 150m, memory: 256Mi}}, build: null", []string{"build.profile"},
		},
		"resources replace the whole preset": {
			with("resourceConfiguration:", "  function: {resources: {limits: {cpu: 2}, claims: [{name: a}]}}", "  build: {resources: {limits: {memory: 2Gi}}}"),
			`resources: {limits: {cpu: "2"}}, build: {resources: {limits: {memory: 2Gi}}}`, []string{"resources.claims"},
		},
		"replicas":    {with("replicas: 3"), "pods: {min: 3, max: 3, concurrency: 16, burst: 100, idleTimeout: 30m0s}", nil},
		"no replicas": {with("replicas: 0"), "pods: {max: 4, concurrency: 16, burst: 100, idleTimeout: 30m0s}", []string{"a call starts one"}},
		"bounds": {
			with("replicas: 5", "scaleConfig: {minReplicas: 2, maxReplicas: 9}"),
			"pods: {min: 2, max: 9, concurrency: 16, burst: 100, idleTimeout: 30m0s}", []string{"spec.replicas gives way"},
		},
		"a timeout":                 {with("env: [{name: FUNC_TIMEOUT, value: 1.5}]"), "timeout: 1.5s", nil},
		"a timeout from a Secret":   {with("env: [{name: FUNC_TIMEOUT, valueFrom: {secretKeyRef: {name: a, key: b}}}]"), "timeout: 3m0s", []string{"FUNC_TIMEOUT"}},
		"a variable for the server": {with("env: [{name: SERVER_NUMTHREADS, value: 5}]"), `env: [{name: SERVER_NUMTHREADS, value: "5"}]`, []string{"pods.concurrency"}},
		"references and repeats": {
			with("env:", "- {name: A, value: a}", `- {name: B, value: "$(A) $$(A) $(FUNC_NAME) $(LATER) $5"}`, `- {name: A, value: "$(A)$(A)"}`),
			`env: [{name: B, value: "a $(A) fn $(LATER) $5"}, {name: A, value: aa}]`, []string{"line 9: Function fn: spec.env[1] refers to $(LATER)"},
		},
		"the pod": {
			with("labels: {a: b}", "annotations: {c: d}", "template: {labels: {e: f}}", "secretMounts: [{secretName: db, mountPath: /db}]",
				"podSecurityContext: {fsGroup: 5}", "containerSecurityContext: {runAsUser: 6}"),
			"podLabels: {a: b}, podAnnotations: {c: d}, mounts: [{path: /db, secret: db}], podSecurityContext: {fsGroup: 5}, securityContext: {runAsUser: 6}",
			[]string{"spec.template.labels"},
		},
		"a rule beside it": {
			definition.File{Path: "fn.yaml", Content: with().Content + "---\napiVersion: gateway.kyma-project.io/v2\nkind: APIRule\nmetadata: {name: open}\nspec: {service: {name: fn}}\n"},
			"runtime: nodejs24", []string{"APIRule open is not honoured; the function is at /fn/fn"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := definitiontest.Read(t, kyma.Formats(), tc.file)
			definitiontest.WantFields(t, got.Functions[0], tc.want)
			got.WantNotes(t, tc.notes...)
		})
	}
}

func TestErrors(t *testing.T) {
	doubling := []string{"env:", "- {name: A, value: a}"}
	for range 40 {
		doubling = append(doubling, `- {name: A, value: "$(A)$(A)"}`)
	}
	for want, file := range map[string]definition.File{
		"line 7: spec.replica is an unknown field":                   with("replica: 1"),
		"line 7: spec.Replicas is an unknown field":                  with("Replicas: 1"),
		`line 5: spec.runtime is "nodejs26"`:                         bare("runtime: nodejs26"),
		"line 4: spec.source needs one source":                       bare("runtime: nodejs24"),
		"line 6: spec.source.inline.source is empty":                 bare("runtime: nodejs24", "source: {inline: {source: ' '}}"),
		"line 8: spec.source.gitRepository.url is invalid":           git("url: example.com/a"),
		"line 9: spec.source.gitRepository.reference is invalid":     git("url: https://example.com/a", "reference: a b"),
		`line 9: spec.source.gitRepository.auth.type is "ssh"`:       git("url: https://example.com/a", "auth: {type: ssh}"),
		"line 9: spec.source.gitRepository.auth.secretName is missi": git("url: https://example.com/a", "auth: {type: basic}"),
		`line 7: spec.runtimeImageOverride is "A B"`:                 with("runtimeImageOverride: A B"),
		`line 7: spec.resourceConfiguration.function.profile is "m"`: with("resourceConfiguration: {function: {profile: m}}"),
		"has both profile and resources":                             with("resourceConfiguration: {function: {profile: M, resources: {}}}"),
		"function.resources.limits.memory is 5 bytes":                with("resourceConfiguration: {function: {resources: {limits: {memory: 5}}}}"),
		"line 7: spec.replicas is -1":                                with("replicas: -1"),
		"line 7: spec.scaleConfig.minReplicas is 3":                  with("scaleConfig: {minReplicas: 3, maxReplicas: 2}"),
		"line 8: spec.env[0] sets NODE_PATH":                         with("env:", "- name: NODE_PATH"),
		`line 8: spec.env[0] sets FUNC_TIMEOUT to "NaN"`:             with("env:", "- {name: FUNC_TIMEOUT, value: NaN}"),
		`line 10: spec.env[2] has the name "a=b"`:                    with("env:", "- name: A", "- name: A", "- name: a=b"),
		"line 9: spec.env[1] refers to $(A), whose value only the":   with("env:", "- {name: A, valueFrom: {secretKeyRef: {name: a, key: b}}}", "- {name: B, value: $(A)}"),
		"expands to over": with(doubling...),
		`line 8: spec.secretMounts[0] has the path "/userfunc"`: with("secretMounts:", "- {secretName: a, mountPath: /userfunc}"),
		"line 8: spec.secretMounts[0] has no secretName":        with("secretMounts:", "- mountPath: /a"),
		`line 7: spec.labels has the value "a b"`:               with("labels: {a: a b}"),
		`line 3: metadata.name is "Fn"`:                         {Path: "fn.yaml", Content: strings.Replace(with().Content, "name: fn", "name: Fn", 1)},
	} {
		t.Run(want, func(t *testing.T) { definitiontest.WantError(t, kyma.Formats(), want, file) })
	}
}

func TestAsKubectlPrintsIt(t *testing.T) {
	got := definitiontest.Read(t, kyma.Formats(), definition.File{Path: "fn.yaml", Content: `apiVersion: v1
kind: List
items:
- apiVersion: serverless.kyma-project.io/v1alpha2
  kind: Function
  metadata:
    name: fn
    namespace: shop
    labels: {team: a}
    annotations: {kubectl.kubernetes.io/last-applied-configuration: "{}"}
    creationTimestamp: "2026-01-02T03:04:05Z"
    generation: 2
    resourceVersion: "7"
    managedFields: [{manager: kubectl, time: "2026-01-02T03:04:05Z", fieldsV1: {"f:spec": {}}}]
  spec: {runtime: nodejs24, replicas: 1, source: {inline: {source: code}}}
  status: {replicas: 1, conditions: [{type: Running}]}
`})
	got.WantNotes(t, "line 8: Function fn: metadata.namespace")
	if f := got.Functions[0]; f.Labels["team"] != "a" || len(f.Annotations) > 0 || f.Namespace+f.ResourceVersion != "" {
		t.Errorf("got the metadata %+v, want only the name and the labels", f.ObjectMeta)
	}
}

func TestExample(t *testing.T) {
	definitiontest.Read(t, kyma.Formats(), testkit.Must(definition.Read("../../../examples/kyma.yaml"))...).WantNotes(t)
}
