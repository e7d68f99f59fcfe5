package applyreplacements_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/pod/builtin/applyreplacements"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

const (
	settings = `
- {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {tag: v2, version: "1.10", port: "8080", url: "db.shop:5432", flag: "no", text: " a\nb"}}`
	fromTag = "source: {name: settings, fieldPath: data.tag}"
)

// In the items of a case, «a|b» marks text that is a before the call and b after.
var change = regexp.MustCompile(`(?s)«(.*?)\|(.*?)»`)

func config(replacements string) string {
	return "{apiVersion: fn.kpt.dev/v1alpha1, kind: ApplyReplacements, replacements: [" + replacements + "]}"
}

// toApp is a replacement from a field of settings to fields of app.
func toApp(from, paths, options string) string {
	return fmt.Sprintf("{source: {name: settings, fieldPath: %s}, targets: [{select: {name: app}, fieldPaths: [%s], options: {%s}}]}", from, paths, options)
}

func app(spec string) string {
	return "\n- {apiVersion: v1, kind: App, metadata: {name: app}, spec: " + spec + "}"
}

func parse(t *testing.T, config, items string) *krm.List {
	t.Helper()
	list, err := krm.ParseList([]byte("apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nfunctionConfig: " + config + "\nitems:" + settings + items))
	if err != nil {
		t.Fatal(err)
	}
	return list
}

func encode(t *testing.T, list *krm.List) string {
	t.Helper()
	data, err := list.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestRun(t *testing.T) {
	t.Parallel()
	tests := map[string]struct{ replacements, items string }{
		"none":          {"", app("{}")},
		"default paths": {"{source: {kind: ConfigMap}, targets: [{select: {kind: App}}]}", "\n- {apiVersion: v1, kind: App, metadata: {name: «app|settings»}}"},
		"sourceValue":   {"{sourceValue: 1.10, targets: [{select: {name: app}, fieldPaths: [spec.tag]}]}", app("{tag: '«1.9|1.10»'}")},
		"in order": {
			toApp("data.tag", "spec.a", "") + ", {source: {name: app, fieldPath: spec.a}, targets: [{select: {name: app}, fieldPaths: [spec.b]}]}",
			app("{a: «x|v2», b: «x|v2»}"),
		},
		"paths": {
			toApp("data.tag", `spec.all.*.v, spec.list.1, 'spec.named.[name=b].v', 'spec.list.[=c]', 'spec.[a.io/b]', 'spec.c\.d'`, ""),
			app("{all: [{v: «a|v2»}, {v: «b|v2»}], list: [a, «b|v2», «c|v2»], named: [{name: a, v: a}, {name: b, v: «b|v2»}], a.io/b: «a|v2», c.d: «a|v2»}"),
		},
		"part of a target": {toApp("data.tag", "spec.image", "delimiter: ':', index: 1"), app("{image: 'web:«v1|v2»'}")},
		"prefix":           {toApp("data.tag", "spec.a", "delimiter: '-', index: -1"), app("{a: «|v2-»web}")},
		"part of a source": {toApp("data.url, options: {delimiter: ':', index: 1}", "spec.port", ""), app("{port: «1|5432»}")},
		"types":            {toApp("data.port", "spec.number, spec.string, spec.unset", ""), app(`{number: «1|8080», string: «a|"8080"», unset: «null|"8080"»}`)},
		"whole values": {
			toApp("data.tag", "'spec.c.[name=web].v', 'spec.c.[name=db\\d].v', 'spec.c.[name=c++].v', 'spec.args.[=a]'", ""),
			app("{c: [{name: web, v: «a|v2»}, {name: web-exporter, v: a}, {name: db1, v: «a|v2»}, {name: db12, v: a}, {name: c++, v: «a|v2»}], args: [«a|v2», ab]}"),
		},
		"a dot in a path's value": {
			toApp("data.tag", "'spec.args.[=--a.b]', 'spec.c.[name=a.b].v', 'spec.c.[name=web.*].v'", ""),
			app("{args: [«--a.b|v2», --a-b], c: [{name: a.b, v: «a|v2»}, {name: a-b, v: a}, {name: web-1, v: «a|v2»}, {name: my-web, v: a}]}"),
		},
		"a dot in select": {"{" + fromTag + ", targets: [{select: {name: a.b}, fieldPaths: [v]}]}", `
- {apiVersion: v1, kind: App, metadata: {name: a.b}, v: «v1|v2»}
- {apiVersion: v1, kind: App, metadata: {name: a-b}, v: v1}`},
		"a dot in reject": {"{" + fromTag + ", targets: [{select: {kind: App}, reject: [{name: a.b}], fieldPaths: [v]}]}", `
- {apiVersion: v1, kind: App, metadata: {name: a.b}, v: v1}
- {apiVersion: v1, kind: App, metadata: {name: a-b}, v: «v1|v2»}`},
		"create beside a name that differs in a dot": {
			toApp("data.tag", "'spec.c.[name=a.b].v'", "create: true"),
			app("{c: [{name: a-b, v: a}«|, {name: a.b, v: v2}»]}"),
		},
		"create beside a longer name": {
			toApp("data.tag", "'spec.env.[name=DB].value', 'spec.env.[name=1].value', 'spec.ports.[port=80].name'", "create: true"),
			app(`{env: [{name: DB_HOST, value: h}«|, {name: DB, value: v2}, {name: "1", value: v2}»], ports: [{port: 8080}«|, {port: 80, name: v2}»]}`),
		},
		"a string stays one": {
			toApp("data.version", "spec.float, spec.string, spec.list.0, spec.new", "create: true"),
			app(`{float: «1.9|"1.10"», string: «a|"1.10"», list: [«|"1.10"»]«|, new: "1.10"»}`),
		},
		"a part stays a string":  {toApp("data.url, options: {delimiter: ':', index: 1}", "spec.new", "create: true"), app(`{«|new: "5432"»}`)},
		"a number stays one":     {"{sourceValue: 3, targets: [{select: {name: app}, fieldPaths: [spec.s, spec.new], options: {create: true}}]}", app(`{s: «a|"3"»«|, new: 3»}`)},
		"a key that is a number": {toApp("data.tag", "spec.53", ""), app(`{"53": «a|v2»}`)},
		"JSON keeps its order":   {toApp("data.version", "spec.json.a", ""), app(`{json: '{"z":1.50,"a":«1|"1.10"»,"u":"<&>"}'}`)},
		"YAML keeps its end":     {toApp("data.tag", "spec.file.tag", ""), app(`{file: "tag: «v1|v2» # why\n"}`)},
		"word in a number":       {toApp("data.tag", "spec.port", ""), app("{port: «80|v2»}")},
		"over a mapping":         {toApp("data.port", "spec.a", ""), app(`{a: «{b: c}|"8080"»}`)},
		"YAML 1.1 boolean":       {toApp("data.flag", "spec.a", ""), app(`{a: «a|"no"»}`)},
		"leading space":          {toApp("data.text", "spec.a", "create: true"), app(`{«|a: " a\nb"»}`)},
		"create": {
			toApp("data.tag", "spec.a.b, 'spec.env.[name=TAG].value', spec.unset.c, 'spec.pods.[name=^a$].v'", "create: true"),
			app("{unset: «null|{c: v2}», pods: [{name: a«|, v: v2»}, {name: ab}]«|, a: {b: v2}, env: [{name: TAG, value: v2}]»}"),
		},
		"mapping":      {toApp("metadata", "spec.a, spec.unset, spec.b", "create: true"), app("{a: «{x: z}|{name: settings}», unset: «null|{name: settings}»«|, b: {name: settings}»}")},
		"JSON in text": {toApp("data.tag", "spec.json.tag", ""), app(`{json: '{"tag":"«v1|v2»"}'}`)},
		"into itself": {
			"{source: {name: app, fieldPath: spec}, targets: [{select: {name: app}, fieldPaths: [spec.l.*]}]}",
			app("{l: [«{}|{l: [{}, {}]}», «{}|{l: [{}, {}]}»]}"),
		},
		"alias": {toApp("data.tag", "spec.a", ""), app("{a: «&a v1|v2», b: «*a|v1»}")},
		"selectors": {"{" + fromTag + ", targets: [{select: {kind: App, name: 'a.*', namespace: default, labelSelector: tier=web}, reject: [{name: a3}, {annotationSelector: skip}], fieldPaths: [v]}]}", `
- {apiVersion: v1, kind: App, metadata: {name: a1, labels: {tier: web}}, v: «v1|v2»}
- {apiVersion: v1, kind: App, metadata: {name: a2, labels: {tier: db}}, v: v1}
- {apiVersion: v1, kind: App, metadata: {name: a3, labels: {tier: web}}, v: v1}
- {apiVersion: v1, kind: App, metadata: {name: a4, labels: {tier: web}, annotations: {skip: "true"}}, v: v1}
- {apiVersion: v1, kind: App, metadata: {name: a5, labels: {tier: web}, namespace: shop}, v: v1}
- {apiVersion: v1, kind: App, metadata: {name: b1, labels: {tier: web}}, v: v1}`},
		"comments": {toApp("data.tag", "spec.tag", "") + ", " + toApp("metadata", "spec.owner", ""), `
# head
- apiVersion: v1
  kind: App
  metadata:
    name: app # untouched
  spec:
    # above
    tag: '«v1|v2»' # beside
    owner: {«|name: settings»} # mapping
`},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			list := parse(t, config(tt.replacements), change.ReplaceAllString(tt.items, "$1"))
			if findings, err := applyreplacements.Run(list); err != nil || len(findings) > 0 {
				t.Fatal(findings, err)
			}
			want := parse(t, config(tt.replacements), change.ReplaceAllString(tt.items, "$2"))
			if diff := cmp.Diff(encode(t, want), encode(t, list)); diff != "" {
				t.Errorf("list (-want +got):\n%s", diff)
			}
		})
	}
}

func TestRunWarnsOfAnIdleTarget(t *testing.T) {
	t.Parallel()
	findings, err := applyreplacements.Run(parse(t, config(toApp("data.tag", "spec.a", "")), ""))
	want := []krm.Finding{{Severity: krm.SeverityWarning, Message: "replacements[0].targets[0] selects no resource"}}
	if diff := cmp.Diff(want, findings); err != nil || diff != "" {
		t.Errorf("error %v, findings (-want +got):\n%s", err, diff)
	}
}

func TestRunFailsWithoutChanges(t *testing.T) {
	t.Parallel()
	bomb := `{a: &a ` + strings.Repeat("x", 1<<16) + `, b: [` + strings.Repeat("*a, ", 1000) + `]}`
	items := app("{a: x, list: [{name: a, env: []}], empty: [], blank: '', bomb: '" + bomb + "'}")
	// second fails after a replacement that works.
	second := func(r string) string { return config(toApp("data.tag", "spec.a", "") + ", " + r) }
	double := "{source: {name: app, fieldPath: spec.a}, targets: [{select: {name: app}, fieldPaths: [spec.a], options: {delimiter: '-', index: -1}}]}, "
	tests := map[string]struct{ config, want string }{
		"no config":          {"null", "no function config"},
		"ConfigMap":          {"{apiVersion: v1, kind: ConfigMap}", `kind "ConfigMap"`},
		"misspelt list":      {"{apiVersion: fn.kpt.dev/v1alpha1, kind: ApplyReplacements, replacement: []}", "no list named replacements"},
		"misspelt field":     {second("{" + fromTag + ", targets: [{select: {}, fieldPath: a}]}"), `replacements[1] has an unknown field "fieldPath"; a target has`},
		"wrong type":         {second("{" + fromTag + ", targets: [{select: {}, fieldPaths: a}]}"), "(str `a`); write a list"},
		"not a mapping":      {second("a"), "write a mapping"},
		"no source":          {second("{targets: []}"), "either source or sourceValue"},
		"empty source":       {second("{source: {}, targets: []}"), "names no resource"},
		"no targets":         {second("{" + fromTag + "}"), "has no targets"},
		"no select":          {second("{" + fromTag + ", targets: [null]}"), "no select in targets[0]"},
		"source not found":   {second("{source: {name: other}, targets: []}"), "replacements[1].source: it names no resource"},
		"two sources":        {second("{source: {version: v1}, targets: []}"), "names both"},
		"no source field":    {second(toApp("data.other", "spec.a", "")), "is missing or empty"},
		"last of none":       {second("{source: {name: app, fieldPath: spec.empty.-}, targets: []}"), "replacements[1].source"},
		"bad selector":       {second("{" + fromTag + ", targets: [{select: {name: '('}}]}"), "correct select or reject"},
		"no target field":    {second(toApp("data.tag", "spec.b", "")), `replacements[1].targets[0]: spec.b of "v1/App app": the resource has no such field`},
		"mapping to string":  {second(toApp("data", "spec.a", "")), "holds a plain value"},
		"inside plain text":  {second(toApp("data.tag", "spec.blank.b", "create: true")), "not a list, a mapping, or the text of one"},
		"create a pattern":   {second(toApp("data.tag", "'spec.list.[name=^b$].v'", "create: true")), "cannot be created"},
		"create a wildcard":  {second(toApp("data.tag", "'spec.list.[name=^a$].env.*'", "create: true")), "cannot be created"},
		"endless path":       {second(toApp("data.tag", strings.Repeat("b.", 100)+"b", "create: true")), "shorten it"},
		"alias bomb in text": {second(toApp("data.tag", "spec.bomb.a", "")), "aliases expand to too much"},
		"doubling":           {config(strings.Repeat(double, 60)), "too much work"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			list := parse(t, tt.config, items)
			before := encode(t, list)
			if _, err := applyreplacements.Run(list); err == nil || !strings.Contains(err.Error(), tt.want) {
				t.Errorf("got error %v, want one with %q", err, tt.want)
			}
			if encode(t, list) != before {
				t.Error("the list changed")
			}
		})
	}
}

// FuzzPaths looks for paths that crash or hang the filter, or spoil the output.
func FuzzPaths(f *testing.F) {
	f.Add("data.tag", "spec.l.[name=a].env.[=b]", true)
	f.Add("data", "spec.l.*.text.l.[name=null].name.0", true)
	f.Add("metadata.name", "spec.text.l.[name=a].none.[a=b].c", false)
	f.Fuzz(func(t *testing.T, from, to string, create bool) {
		const spec = `{none: , text: '{l: [{name: a, none: null}], none: null}', l: [{name: a, env: [b], none: null, text: 'l: []'}, [], null, 1]}`
		list := parse(t, config(toApp("from", "to", fmt.Sprint("create: ", create))), app(spec))
		r := krm.Get(list.Config, "replacements").Content[0]
		krm.Set(krm.Get(r, "source"), "fieldPath", krm.String(strings.ToValidUTF8(from, "")))
		krm.Set(krm.Get(r, "targets").Content[0], "fieldPaths", krm.Sequence(krm.String(strings.ToValidUTF8(to, ""))))
		if _, err := applyreplacements.Run(list); err != nil {
			return
		}
		if _, err := krm.ParseList([]byte(encode(t, list))); err != nil {
			t.Error(err)
		}
	})
}
