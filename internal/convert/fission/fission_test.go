package fission_test

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/convert/fission"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/function/definition/definitiontest"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const (
	// sum is that of "code".
	sum      = "5694d08a2e53ffcae0c3103e5ad6f6076abd960eb1f8a56577040bc1028f702b"
	source   = "source: {literal: Y29kZQ==}\n"
	builder  = "builder: {image: node-builder, command: build}\n"
	port     = "ports: [{containerPort: 3000}], "
	fromHTTP = "deployment: {type: url, url: 'https://example.com/a.jar', checksum: {type: sha256, sum: " + sum + "}}"
)

func TestConversion(t *testing.T) {
	for name, tc := range map[string]struct {
		files []definition.File
		want  string
		notes []string
	}{
		"defaults": {specs{}.files(), `protocol: http, runtime: fission-v2, image: node-env, source: {inline: {"-": code}}, build: null, resources: null,
			timeout: 1m0s, loadTimeout: 2m0s, gracePeriod: 1m30s, pods: {max: 500, concurrency: 1, idleTimeout: 2m0s, generic: 0}`, nil},
		"version 1 has a fixed pool": {
			specs{version: "1", environment: "poolsize: 7"}.files(),
			"runtime: fission-v1, pods: {max: 500, concurrency: 1, idleTimeout: 2m0s, generic: 3}", []string{"env.yaml: line 7: Environment node: spec.poolsize"},
		},
		"poolmgr": {
			specs{function: "Concurrency: 9\nrequestsPerPod: 4\nretainPods: 1\nprovisionedConcurrency: {target: 2, windows: [{name: a}]}\nidletimeout: 0", environment: "poolsize: 7"}.files(),
			"pods: {min: 2, max: 9, concurrency: 4, idleTimeout: 0s, generic: 7}", []string{"provisionedConcurrency.windows"},
		},
		"once only": {
			specs{function: "onceOnly: true\nrequestsPerPod: 4\nconcurrency: 5000"}.files(),
			"pods: {max: 1000, concurrency: 1, maxCalls: 1, idleTimeout: 2m0s, generic: 0}", []string{"spec.concurrency is 5000", "gives way to onceOnly"},
		},
		"what poolmgr does not read": {
			specs{function: executor("poolmgr", "MinScale: 2") + "resources: {limits: {cpu: 2}}\npodspec: {hostname: a}", environment: "resources: {limits: {cpu: 1}}"}.files(),
			`resources: {limits: {cpu: "1"}}`, []string{"spec.podspec.hostname", "spec.resources.limits", "MinScale"},
		},
		"newdeploy": {
			specs{
				function:    executor("newdeploy", "MinScale: 2, MaxScale: 5, TargetCPUPercent: 80, hpaBehavior: {}") + "concurrency: 500\nrequestsPerPod: 1\nonceOnly: true",
				environment: "poolsize: 7",
			}.files(),
			"pods: {min: 2, max: 5, concurrency: 16, burst: 100, idleTimeout: 2m0s, generic: 0}", []string{"TargetCPUPercent", "hpaBehavior", "onceOnly"},
		},
		"newdeploy with no bounds": {specs{function: executor("newdeploy", "")}.files(), "pods: {max: 1, concurrency: 16, burst: 100, idleTimeout: 2m0s, generic: 0}", nil},
		"resources merge by value": {
			specs{
				function:    executor("newdeploy", "") + "resources: {requests: {cpu: 0}, limits: {memory: 1Gi}}",
				environment: "resources: {requests: {cpu: 50m}, limits: {cpu: 1, memory: 64Mi}}",
			}.files(),
			`resources: {requests: {cpu: 50m}, limits: {cpu: "1", memory: 1Gi}}`, nil,
		},
		"times and a pull secret": {
			specs{function: executor("poolmgr", "SpecializationTimeout: 10") + "functionTimeout: 5", environment: "terminationGracePeriod: 0\nimagepullsecret: pull"}.files(),
			"timeout: 5s, loadTimeout: 10s, gracePeriod: 0s, imagePullSecrets: [{name: pull}]", nil,
		},
		"Secrets and ConfigMaps": {
			specs{function: "secrets: [{name: a}, {name: b, namespace: shop}, {name: a}]\nconfigmaps: [{name: c}, {name: d, mountPath: app/conf}]"}.files(),
			`envFrom: null, mounts: [{path: /configs/default/c, configMap: c}, {path: /configs/app/conf, configMap: d},
				{path: /secrets/default/a, secret: a}, {path: /secrets/shop/b, secret: b}]`, nil,
		},
		"the function's variables win": {
			specs{function: "env: [{name: A, value: own}]\nenvFrom: [{secretRef: {name: s}}]", runtime: "container: {env: [{name: A, value: a}, {name: B, value: $(A)}]}"}.files(),
			"env: [{name: B, value: a}, {name: A, value: own}], envFrom: [{secretRef: {name: s}}]", nil,
		},
		"a podspec": {
			specs{runtime: `podspec: {serviceAccountName: sa, nodeSelector: {a: b}, terminationGracePeriodSeconds: 7, hostname: h,
				volumes: [{name: s, secret: {secretName: db}}, {name: c, configMap: {name: cm, items: [{key: k, path: sub/f}]}}, {name: e, emptyDir: {}}],
				containers: [{name: side}, {name: node, livenessProbe: {tcpSocket: {port: 8888}}, volumeMounts: [
				{name: s, mountPath: /db}, {name: s, mountPath: /pw, subPath: pw}, {name: c, mountPath: /c}, {name: c, mountPath: /f, subPath: sub/f}, {name: e, mountPath: /e}]}]}`}.files(),
			`serviceAccountName: sa, nodeSelector: {a: b}, gracePeriod: 7s, mounts: [{path: /db, secret: db}, {path: /pw, secret: db, key: pw},
				{path: /c/sub/f, configMap: cm, key: k}, {path: /f, configMap: cm, key: k}]`,
			[]string{"podspec.hostname", "volumes[2]", "containers[0] is a sidecar", "livenessProbe", "volumeMounts[4]"},
		},
		"Fission's other services": {
			specs{function: "streaming: {}\ntool: {description: a}\ninvocation: {maxAge: 1h}\nversioning: {mode: auto}", environment: "allowedFunctionsPerContainer: infinite\nallowAccessToExternalNetwork: true"}.files(),
			"runtime: fission-v2", []string{"streaming", "tool", "invocation", "versioning", "allowedFunctionsPerContainer", "allowAccessToExternalNetwork"},
		},

		"a binary literal":  {specs{code: "deployment: {literal: UEsDBA==}"}.files(), "source: {archive: {data: UEsDBA==}}", nil},
		"a checked literal": {specs{code: "deployment: {literal: Y29kZQ==, checksum: {sum: " + sum + "}}\nbuildcmd: make"}.files(), "build: null", []string{"buildcmd does not run"}},
		"a kept archive": {
			specs{code: fromHTTP, environment: "keeparchive: true"}.files(), `source: {archive: {url: "https://example.com/a.jar", sha256: ` + sum + "}, keepArchive: true}", nil,
		},
		"a builder gets its source unpacked": {
			specs{code: "source: {literal: UEsDBA==}\n" + fromHTTP, environment: builder + "keeparchive: true"}.files(),
			"source: {archive: {data: UEsDBA==}}, build: {image: node-builder, command: [build]}", []string{"spec.deployment is not used"},
		},
		"the package's command": {specs{code: source + "buildcmd: ./b.sh  -v", environment: builder}.files(), "build: {image: node-builder, command: [./b.sh, -v]}", nil},
		"the builder's settings": {
			specs{code: source, environment: "builder: {image: b, container: {env: [{name: A, value: a}]}, podspec: {nodeSelector: {a: b}, containers: [{name: builder, resources: {limits: {cpu: 2}}}]}}"}.files(),
			`env: null, build: {image: b, command: [/build], env: [{name: A, value: a}], resources: {limits: {cpu: "2"}}}`, []string{"builder.podspec.nodeSelector"},
		},

		"an image": {
			image(port+"env: [{name: A, value: a}], command: [serve], args: [$(A)]", "secrets: [{name: s}]", "configmaps: [{name: c, mountPath: c}]"),
			`protocol: http, image: web, port: 3000, source: null, runtime: null, loadTimeout: null, command: [serve], args: [a], gracePeriod: 6m0s,
				envFrom: [{configMapRef: {name: c}}, {secretRef: {name: s}}], mounts: [{path: /configs/c, configMap: c}]`, nil,
		},
		"an image with envFrom": {image(port, "secrets: [{name: s}]", "envFrom: [{secretRef: {name: t}}]"), "envFrom: [{secretRef: {name: t}}]", []string{"spec.secrets[0]"}},
	} {
		t.Run(name, func(t *testing.T) {
			got := definitiontest.Read(t, fission.Formats(), tc.files...)
			definitiontest.WantFields(t, got.Functions[0], tc.want)
			got.WantNotes(t, tc.notes...)
		})
	}
}

func TestErrors(t *testing.T) {
	valid := specs{}.files()
	for want, files := range map[string][]definition.File{
		`fn.yaml: line 5: spec.environment names the Environment "node", which is not among these definitions; give it in the same command`: {valid[0], valid[2]},

		`fn.yaml: line 6: spec.package.packageref names the Package "code"`: valid[:2],
		`env.yaml: line 3: metadata.name is "Node"`:                         {valid[0], {Path: "env.yaml", Content: object("Environment", "Node")}},
		"is defined 2 times":                                       {valid[0], valid[1], valid[1], valid[2]},
		`function "fn" is also defined in fn.yaml`:                 {valid[0], valid[0], valid[1], valid[2]},
		"fn.yaml: line 7: spec.timeout is an unknown field":        specs{function: "timeout: 5"}.files(),
		"fn.yaml: line 8: spec.concurrency is also written as":     specs{function: "concurrency: 5\nConcurrency: 6"}.files(),
		"fn.yaml: line 7: spec.functionTimeout is -5s":             specs{function: "functionTimeout: -5"}.files(),
		"fn.yaml: line 7: spec.state needs Fission's":              specs{function: "state: {}"}.files(),
		`ExecutorType is "pool"`:                                   specs{function: executor("pool", "")}.files(),
		"ExecutionStrategy.MinScale is 3":                          specs{function: executor("newdeploy", "MinScale: 3, MaxScale: 2")}.files(),
		`fn.yaml: line 7: spec.secrets[0] names "A"`:               specs{function: "secrets: [{name: A}]"}.files(),
		`spec.secrets[0].mountPath is "../etc"`:                    specs{function: "secrets: [{name: a, mountPath: ../etc}]"}.files(),
		"env.yaml: line 5: spec.version is 4":                      specs{version: "4"}.files(),
		"env.yaml: line 7: spec.poolsize is -1":                    specs{environment: "poolsize: -1"}.files(),
		"env.yaml: line 7: spec.resources.limits.memory is 5 byte": specs{environment: "resources: {limits: {memory: 5}}"}.files(),
		"env.yaml: line 7: spec.resources.requests.cpu is 2, over": specs{environment: "resources: {requests: {cpu: 2}}", function: executor("newdeploy", "") + "resources: {limits: {cpu: 1}}"}.files(),
		`env.yaml: line 7: spec.builder.image is "A B"`:            specs{environment: "builder: {image: A B}", code: source}.files(),
		"pkg.yaml: line 4: spec has no code":                       specs{code: "deployment: {checksum: {}}"}.files(),
		"pkg.yaml: line 6: spec.source needs a build":              specs{code: source}.files(),
		`pkg.yaml: line 7: spec.buildcmd is "a && b"`:              specs{code: source + "buildcmd: a && b", environment: builder}.files(),
		"pkg.yaml: line 6: spec.deployment.literal is not base64":  specs{code: "deployment: {literal: 'a = 1'}"}.files(),
		"spec.deployment.checksum.sum is not the literal's":        specs{code: "deployment: {literal: Y29kZQ==, checksum: {sum: ab}}"}.files(),
		"spec.deployment.checksum is missing":                      specs{code: "deployment: {url: 'https://example.com/a'}"}.files(),
		"spec.deployment.checksum.sum is invalid":                  specs{code: "deployment: {url: 'https://example.com/a', checksum: {sum: ab}}"}.files(),
		"spec.deployment.url is invalid":                           specs{code: strings.Replace(fromHTTP, "https", "ftp", 1)}.files(),
		"spec.deployment.oci is code in an image":                  specs{code: "deployment: {oci: {image: a}}"}.files(),
		`spec.deployment.url names the ArchiveUploadSpec "a"`:      specs{code: "deployment: {url: 'archive://a'}"}.files(),
		"spec.podspec.containers[0].ports has 0 ports":             image(""),
		"ports[0].containerPort is 9446":                           image("ports: [{containerPort: 9446}]"),
		"one of the kinds ArchiveUploadSpec, CanaryConfig, ":       {{Path: "fn.yaml", Content: object("Env", "a")}},
	} {
		t.Run(want, func(t *testing.T) { definitiontest.WantError(t, fission.Formats(), want, files...) })
	}
}

func together(documents ...string) definition.File {
	return definition.File{Path: "all.yaml", Content: strings.Join(documents, "---\n")}
}

func TestNamespacesTellObjectsApart(t *testing.T) {
	environment := func(namespace string) string {
		return object("Environment", "node, namespace: "+namespace+", annotations: {fission-uid: a, team: "+namespace+"}", "version: 2", "runtime: {image: "+namespace+"}")
	}
	function := object("Function", "fn, namespace: shop", "environment: {name: node}", "package: {packageref: {name: code}, functionName: a.b}", "secrets: [{name: s}]")
	code := object("Package", "code", literal)

	got := definitiontest.Read(t, fission.Formats(), together(environment("default"), environment("shop"), code, function))
	definitiontest.WantFields(t, got.Functions[0], "image: shop, handler: a.b, podAnnotations: {team: shop}, mounts: [{path: /secrets/shop/s, secret: s}]")
	got.WantNotes(t, "line 1: Environment node is used by none", "metadata.namespace")
	definitiontest.WantError(t, fission.Formats(), `of the namespace "shop", and the one given is of "default"`, together(environment("default"), code, function))
}

func TestFunctionsShareAnEnvironment(t *testing.T) {
	files := specs{function: executor("newdeploy", "") + "resources: {limits: {cpu: 2}}", environment: "resources: {limits: {cpu: 1}}\nallowAccessToExternalNetwork: true"}.files()
	second := together(object("Function", "second", "environment: {name: node}", "package: {packageref: {name: code}}"))
	got := definitiontest.Read(t, fission.Formats(), append(files, second)...)
	definitiontest.WantFields(t, got.Functions[0], `resources: {limits: {cpu: "2"}}`)
	definitiontest.WantFields(t, got.Functions[1], `resources: {limits: {cpu: "1"}}`)
	got.WantNotes(t, "allowAccessToExternalNetwork")
}

func TestOtherKindsAreNamed(t *testing.T) {
	others := together("kind: DeploymentConfig\nname: app\nuid: a\n", object("HTTPTrigger", "route", "relativeurl: /a", "functionref: {type: name, name: fn}"), object("TimeTrigger", "nightly", "cron: '@daily'"))
	got := definitiontest.Read(t, fission.Formats(), append(specs{}.files(), others)...)
	got.WantNotes(t, "DeploymentConfig app", "HTTPTrigger route is not honoured; the function is at /fn/fn", "TimeTrigger nightly")
}

func TestAManifestGivesOnlyFunctions(t *testing.T) {
	files := specs{environment: "allowAccessToExternalNetwork: true"}.files()
	if objects := testkit.Must(fission.Formats().Parse([]byte(files[1].Content))); len(objects) != 0 {
		t.Errorf("got %v for an Environment, want nothing", objects)
	}
	objects := testkit.Must(fission.Formats().Parse([]byte(together(files[1].Content, files[2].Content, files[0].Content).Content)))
	if len(objects) != 1 || len(objects[0].Functions) != 1 || len(objects[0].Notes) != 1 {
		t.Errorf("got %v, want the function with its Environment's note", objects)
	}
}

func TestArchiveUploadSpec(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	testkit.Check(t, os.WriteFile("here.zip", nil, 0o600))
	for name, tc := range map[string]struct{ file, fields, path, rest string }{
		"above the specs":             {"app/specs/a.yaml", "include: [src/*, a.js]\nexclude: ['*.md']", "app", `include: [src/*, a.js], exclude: ["*.md"]`},
		"a rootdir":                   {"app/specs/a.yaml", "include: [a.js]\nrootdir: lib", "lib", "include: [a.js]"},
		"through a pipe":              {definition.StandardInput, "include: [a.js]", ".", "include: [a.js]"},
		"a zip in the working folder": {"app/specs/a.yaml", "include: [here.zip]", "here.zip", ""},
		"a zip above the specs":       {"app/specs/a.yaml", "include: [there.zip]", "app", "include: [there.zip]"},
	} {
		t.Run(name, func(t *testing.T) {
			upload := definition.File{Path: tc.file, Content: "kind: ArchiveUploadSpec\nname: a-Xy\n" + tc.fields}
			got := definitiontest.Read(t, fission.Formats(), append(specs{code: "deployment: {type: url, url: 'archive://a-Xy'}"}.files(), upload)...)
			definitiontest.WantFields(t, got.Functions[0], "source: {path: '"+filepath.Join(dir, tc.path)+"', "+tc.rest+"}")
			got.WantNotes(t)
		})
	}
}

func TestExample(t *testing.T) {
	definitiontest.Read(t, fission.Formats(), testkit.Must(definition.Read("../../../examples/fission.yaml"))...).WantNotes(t)
}

// object returns a resource whose spec has these lines, the first of them on line 5.
func object(kind, metadata string, spec ...string) string {
	return "apiVersion: fission.io/v1\nkind: " + kind + "\nmetadata: {name: " + metadata + "}\nspec:\n  " + strings.Join(spec, "\n  ") + "\n"
}

// specs are the three resources of one function, a file each. A field holds lines of a spec, with "\n" between them.
type specs struct {
	// function is from line 7 on.
	function string
	// version is on line 5 and defaults to 3, runtime on line 6, and environment from line 7 on.
	version, runtime, environment string
	// code is from line 6 on, and defaults to a literal.
	code string
}

const literal = "deployment: {type: literal, literal: Y29kZQ==}"

func (s specs) files() []definition.File {
	lines := func(text string) []string { return strings.Split(text, "\n") }
	return []definition.File{
		{Path: "fn.yaml", Content: object("Function", "fn", lines("environment: {name: node}\npackage: {packageref: {name: code}}\n"+s.function)...)},
		{Path: "env.yaml", Content: object("Environment", "node", lines("version: "+cmp.Or(s.version, "3")+"\nruntime: {image: node-env, "+s.runtime+"}\n"+s.environment)...)},
		{Path: "pkg.yaml", Content: object("Package", "code", lines("environment: {name: node}\n"+cmp.Or(s.code, literal))...)},
	}
}

func executor(name, fields string) string {
	return "InvokeStrategy: {StrategyType: execution, ExecutionStrategy: {ExecutorType: " + name + ", " + fields + "}}\n"
}

// image returns a function of the container executor, whose container has fields, and whose spec more lines.
func image(fields string, lines ...string) []definition.File {
	spec := []string{executor("container", ""), "podspec:", "  containers: [{name: fn, image: web, " + fields + "}]"}
	return []definition.File{{Path: "fn.yaml", Content: object("Function", "fn", append(spec, lines...)...)}}
}
