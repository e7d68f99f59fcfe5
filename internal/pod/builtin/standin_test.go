package builtin_test

import (
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/pod/builtin"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// A standInCase is an input on which a tag's real binary differs from the bare
// name, or once did. In items, «a|b» marks text that is a before the call and b
// after. The expected outcome is the real binary's, except in a case whose
// warning says that the binary writes something invalid.
type standInCase struct {
	config, items string
	// fails is part of the error, and warns part of a warning's or error's result.
	fails, warns string
}

var change = regexp.MustCompile(`(?s)«(.*?)\|(.*?)»`)

func (c standInCase) list(side string) []byte {
	return []byte(header + strings.TrimPrefix(change.ReplaceAllString(c.items, side), "\n") + "\nfunctionConfig: " + c.config + "\n")
}

func itemsOf(t *testing.T, data []byte) string {
	t.Helper()
	list, err := krm.ParseListAsWritten(data)
	if err != nil {
		t.Fatalf("%v in\n%s", err, data)
	}
	text, err := (&krm.List{Items: list.Items}).Encode()
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func testStandIn(t *testing.T, function string, cases map[string]standInCase) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output, err := lookup(t, function)(t.Context(), c.list("$1"), io.Discard)
			if (err != nil) != (c.fails != "") || err != nil && !strings.Contains(err.Error(), c.fails) {
				t.Fatalf("got error %v, want %q", err, c.fails)
			}
			if diff := cmp.Diff(itemsOf(t, c.list("$2")), itemsOf(t, output)); diff != "" {
				t.Errorf("items (-want +got):\n%s", diff)
			}
			results, _ := krm.Inspect(output) // itemsOf has parsed it
			warned := slices.ContainsFunc(results, func(r krm.Result) bool { return r.Severity != krm.SeverityInfo && strings.Contains(r.Message, c.warns) })
			if err == nil && warned != (c.warns != "") {
				t.Errorf("got the results %v, want the warning %q", results, c.warns)
			}
		})
	}
}

func TestTags(t *testing.T) {
	t.Parallel()
	got := map[string][]string{}
	for _, name := range builtin.Names() {
		got[name] = builtin.Tags(name)
	}
	want := map[string][]string{"apply-replacements": {"v0.1.1"}, "set-labels": {"v0.2.1"}, "set-namespace": {"v0.4.1"}, "starlark": {"v0.5.0"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("a further tag needs a differential run against its binary (-want +got):\n%s", diff)
	}
}

func TestSetNamespaceV041(t *testing.T) {
	t.Parallel()
	const (
		toNew   = "{apiVersion: v1, kind: ConfigMap, data: {namespace: new}}"
		pod     = "\n- {apiVersion: v1, kind: Pod, metadata: {name: p, namespace: «old|new»}}"
		stayed  = "\n- {apiVersion: v1, kind: Pod, metadata: {name: p, namespace: old}}"
		binding = "\n- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: b}"
	)
	testStandIn(t, "set-namespace:v0.4.1", map[string]standInCase{
		"upstream namespaces do not count": {config: toNew, items: `
- {apiVersion: v1, kind: Pod, metadata: {name: a, namespace: «one|new», annotations: {internal.kpt.dev/upstream-identifier: "|Pod|one|a"}}}
- {apiVersion: v1, kind: Pod, metadata: {name: b, namespace: «two|new», annotations: {internal.kpt.dev/upstream-identifier: "|Pod|two|b"}}}
- {apiVersion: v1, kind: Pod, metadata: {name: c, namespace: «two|new», annotations: {internal.kpt.dev/upstream-identifier: junk}}}`},
		"no matcher": {config: "{apiVersion: v1, kind: ConfigMap, data: {namespace: new, namespaceMatcher: other}}", items: pod, warns: "ignores namespaceMatcher"},
		"scopes": {config: toNew, items: `
- {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a}}
- {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler«|, metadata: {namespace: new}»}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: a, namespace: «old|new»}}
- {apiVersion: v1, kind: Namespace, metadata: {name: «old|new»}}
- {apiVersion: v1, kind: Pod, metadata: {name: a, annotations: {config.kubernetes.io/local-config: "true"}}}
- {apiVersion: v1, kind: Pod, metadata: {name: b, annotations: {config.kubernetes.io/local-config: true}«|, namespace: new»}}`},
		"every subject": {config: toNew, items: binding + ", subjects: [{kind: User, namespace: «old|new»}, {kind: ServiceAccount, namespace: «null|new»}, {kind: Group}]}"},
		"no subjects":   {config: toNew, items: binding + "«|, subjects: []»}"},
		"services": {config: toNew, items: `
- {apiVersion: apiregistration.k8s.io/v1, kind: APIService, spec: {service: {name: s«|, namespace: new»}}}
- {apiVersion: apiregistration.k8s.io/v1beta1, kind: APIService, spec: {service: {name: s, namespace: old}}}`},
		"depends-on": {config: toNew, items: pod + `
- {apiVersion: apps/v1, kind: Deployment, metadata: {name: d, namespace: new, annotations: {config.kubernetes.io/depends-on: /namespaces/old/Pod/p}}}
- {apiVersion: v1, kind: Pod, metadata: {name: a, namespace: new, annotations: {config.kubernetes.io/depends-on: apps/namespaces/«old|new»/Deployment/d}}}
- {apiVersion: v1, kind: Pod, metadata: {name: b, namespace: new, annotations: {config.kubernetes.io/depends-on: "apps/namespaces/old/Deployment/d,/Namespace/old"}}}
- {apiVersion: v1, kind: Node, metadata: {name: c, annotations: {config.kubernetes.io/depends-on: apps/namespaces/old/Deployment/d}}}`},
		"a duplicate succeeds": {config: toNew, items: pod + pod, warns: "two resources"},
		"a List stays":         {config: toNew, items: "- {apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Pod, metadata: {namespace: old}}]}", warns: "List"},
		"a merge key":          {config: toNew, items: "- {apiVersion: example.com/v1, kind: Widget, metadata: {<<: {namespace: old}}}"},

		"no service is added": {config: toNew, items: "- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {}}", warns: "a cluster refuses"},
		"an anchor is kept":   {config: toNew, items: "- {apiVersion: v1, kind: Pod, metadata: {namespace: &ns «old|new»}, peer: *ns}", warns: "invalid YAML"},

		"a number as the namespace": {config: strings.Replace(toNew, "new", "123", 1), items: stayed, fails: "data.namespace is not a string"},
		"a null namespace":          {config: toNew, items: stayed + "\n- {apiVersion: example.com/v1, kind: Widget, metadata: {namespace: null}}", fails: "not a string"},
		"null subjects":             {config: toNew, items: stayed + binding + ", subjects: null}", fails: "not a list"},
		"an alias":                  {config: toNew, items: "- {apiVersion: v1, kind: Pod, metadata: {name: &n p, namespace: *n}}", fails: "is an alias"},
	})
}

func TestApplyReplacementsV011(t *testing.T) {
	t.Parallel()
	config := func(replacements string) string {
		return "{apiVersion: fn.kpt.dev/v1alpha1, kind: ApplyReplacements, replacements: [" + replacements + "]}"
	}
	toApp := func(from, target string) string {
		return config("{source: {name: src, fieldPath: " + from + "}, targets: [{select: {kind: App}, " + target + "}]}")
	}
	app := func(spec string) string {
		return `- {apiVersion: v1, kind: ConfigMap, metadata: {name: src}, data: {tag: v2, version: "1.10", count: "3", port: 5432}}
- {apiVersion: v1, kind: App, metadata: {name: app}, spec: ` + spec + "}"
	}
	testStandIn(t, "apply-replacements:v0.1.1", map[string]standInCase{
		"the first whole match": {
			config: toApp("data.tag", "fieldPaths: ['spec.[name=web].image'], options: {delimiter: ':', index: 1}"),
			items:  app("[{name: web-exporter, image: 'e:1'}, {name: web, image: «'w:1'|'w:v2'»}, {name: web, image: 'w:1'}]"),
		},
		"create beside a longer name": {
			config: toApp("data.version", "fieldPaths: ['spec.[name=DB].value'], options: {create: true}"),
			items:  app(`[{name: DB_HOST, value: h}«|, {name: DB, value: "1.10"}»]`),
		},
		"the source's type":      {config: toApp("data.count", "fieldPaths: [spec.replicas]"), items: app(`{replicas: «1|"3"»}`)},
		"a mapping over a value": {config: toApp("metadata", "fieldPaths: [spec.a]"), items: app("{a: «x|{name: src}»}")},
		"missing fields":         {config: toApp("data.tag", "fieldPaths: [spec.none, spec.l.3, 'spec.l.[name=w.*].v', spec.*]"), items: app("{l: [{name: web, v: a}]}")},
		"nothing in a null":      {config: toApp("data.tag", "fieldPaths: [spec.a.b, 'spec.a.[k=v].b'], options: {create: true}"), items: app("{a: null}")},
		"the last element":       {config: toApp("data.tag", "fieldPaths: [spec.-]"), items: app("[a, «b|v2»]")},
		"no pattern":             {config: config("{source: {name: src}, targets: [{select: {name: 'a.*'}}]}"), items: app("{}"), warns: "selects no resource"},
		"names in any case":      {config: toApp("data.tag", "FieldPaths: [spec.a], typo: 1"), items: app("{a: «x|v2»}"), warns: "unknown field"},
		"aliases follow":         {config: toApp("data.tag", "fieldPaths: [spec.a.v]"), items: app("{a: &a {v: «x|v2»}, b: *a}")},
		"a target that is the source": {
			config: config("{source: {name: app, fieldPath: spec.a}, targets: [{select: {name: app}, fieldPaths: [spec.a, spec.b], options: {delimiter: '-', index: 1}}]}"),
			items:  app("{a: «x|x-x», b: «z|z-x-x»}"),
		},

		"a number in a part": {
			config: toApp("data.port", "fieldPaths: [spec.a], options: {delimiter: '-', index: 1}"), items: app("{a: db-«1|5432»}"), warns: "invalid YAML",
		},

		"a wildcard":          {config: toApp("data.tag", "fieldPaths: [spec.*.v]"), items: app("[{v: a}]"), fails: "not a mapping"},
		"into text":           {config: toApp("data.tag", "fieldPaths: [spec.a]"), items: app(`'{"a": 1}'`), fails: "not a mapping"},
		"create an index":     {config: toApp("data.tag", "fieldPaths: [spec.a.0], options: {create: true}"), items: app("{}"), fails: "not a list"},
		"sourceValue":         {config: config("{sourceValue: a, targets: []}"), items: app("{}"), fails: "has no source"},
		"a number as a name":  {config: config("{source: {name: src}, targets: [{select: {name: 1}}]}"), items: app("{}"), fails: "wrong type"},
		"an anchor is hidden": {config: toApp("data.tag", "fieldPaths: [spec.a]"), items: app("{a: &a x, b: *a}"), fails: "anchor of *a"},
	})
}

func TestStarlarkV050(t *testing.T) {
	t.Parallel()
	config := func(source string) string {
		const modules = `load("encoding/json.star", "json"); load("re.star", "re"); load("krmfn.star", "krmfn"); r = ctx.resource_list["items"][0]` + "\n"
		return "{apiVersion: fn.kpt.dev/v1alpha1, kind: StarlarkRun, source: " + strconv.Quote(modules+source) + "}"
	}
	gives := func(expression, want string) standInCase {
		return standInCase{config: config("r['v'] = " + expression), items: "- {apiVersion: apps/v1, kind: App«|, v: " + want + "»}"}
	}
	fails := func(source, want string) standInCase {
		return standInCase{config: config(source), items: "- {apiVersion: apps/v1, kind: App}", fails: want}
	}
	testStandIn(t, "starlark:v0.5.0", map[string]standInCase{
		"a whole float":      gives(`json.encode([1.0, 1.05, "1.0"])`, `'[1,1.05,"1.0"]'`),
		"an invalid pattern": gives(`re.sub("(", "", "a")`, "null"),
		"count is ignored":   gives(`re.sub("a", "b", "aa", count=1)`, "bb"),
		"any apiVersion":     gives(`krmfn.match_gvk(r, "", "App")`, "true"),
		"an intersection":    gives("str(list(set([2, 1]) & set([1, 2, 3])) + [3 - 1, [4].pop()])", "'[2, 1, 2, 4]'"),
		"an unused module":   {config: config(`load("html.star", "html")`), items: "- {apiVersion: v1, kind: App}"},
		"values are respelled": {config: config("pass"), items: `
- apiVersion: v1
  kind: App
  day: 2020-01-02«|T00:00:00Z»
  word: «yes|"yes"»
  merged: {«a: own, <<: {a: merged}|a: merged»}`},

		"a new method of sets":   fails("set().add(1)", "with no tag"),
		"a new operator of sets": fails("set() - set()", "with no tag"),
		"adding bytes":           fails(`bytes("a") + b"b"`, "with no tag"),
		"an unused dict":         fails(`"a" % {}`, "with no tag"),
		"a default for JSON":     fails(`json.decode("", 1)`, "one argument"),
		"a new JSON function":    fails("json.encode_indent(1)", "encode_indent"),
		"maxsplit by position":   fails(`re.split(",", "a,b", 2)`, "by name"),
		"a tuple in a match":     fails(`krmfn.match_name({"a": ({"b": 1},)}, "")`, "with no tag"),
		"a set beside the items": fails(`ctx.resource_list["x"] = set()`, "type set"),
		"a number in a ConfigMap": {
			config: "{apiVersion: v1, kind: ConfigMap, data: {source: pass, count: 3}}", items: "- {apiVersion: v1, kind: App}", fails: "function config",
		},
	})
}
