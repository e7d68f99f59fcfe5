package starlark_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/pod/builtin/starlark"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

const (
	header = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems:\n"
	widget = "- {apiVersion: example.com/v1, kind: Widget, metadata: {name: w, namespace: shop}}\n"
	steps  = 100_000
)

func withConfig(items, config string) []byte {
	return []byte(header + items + "functionConfig: " + config + "\n")
}

func withScript(items, source string) []byte {
	return withConfig(items, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, data: {source: %q}}", source))
}

// run returns the text of the items that come out, and the log.
func run(input []byte) (items, log string, err error) {
	var logged strings.Builder
	output, err := starlark.Run(input, &logged, steps)
	items, _, _ = strings.Cut(strings.TrimPrefix(string(output), header), "functionConfig:")
	return items, logged.String(), err
}

func wantLog(t *testing.T, input []byte, want string) {
	t.Helper()
	_, log, err := run(input)
	if diff := cmp.Diff(want+"\n", log); diff != "" || err != nil {
		t.Errorf("error %v, log (-want +got):\n%s", err, diff)
	}
}

func TestConfigForms(t *testing.T) {
	t.Parallel()
	wantLog(t, withConfig(widget, `{apiVersion: v1, kind: ConfigMap, data: {size: "5",
  source: 'print(repr(ctx.resource_list["functionConfig"]["data"]["size"]))'}}`), `"5"`)
	wantLog(t, withConfig("", `{apiVersion: fn.kpt.dev/v1alpha1, kind: StarlarkRun, params: {sizes: [5, {a: true}]},
  source: 'print(ctx.resource_list["functionConfig"]["params"], ctx.resource_list["items"])'}`), `{"sizes": [5, {"a": True}]} []`)
}

func TestWhatAScriptSees(t *testing.T) {
	t.Parallel()
	const item = "- {kind: K, v: [012, 1.10, '1', yes, true, ~, 2020-01-02, &a {80: x}, {<<: *a}]}\n"
	for name, tc := range map[string]struct{ source, want string }{
		"types": {
			`print(ctx.resource_list["items"][0]["v"])`,
			`[10, 1.1, "1", "yes", True, None, 2020-01-02 00:00:00 +0000 UTC, {80: "x"}, {80: "x"}]`,
		},
		"environment": {`print(ctx.environment.keys())`, `["PATH"]`},
		"schema":      {`print(ctx.open_api["definitions"]["io.k8s.api.core.v1.Pod"]["x-kubernetes-group-version-kind"][0]["kind"])`, "Pod"},
		"dialect": {
			"def f(n): return n and n + f(n - 1)\nn = 0\nwhile n < 3: n += 1\nif n: print(set([f(n), 6]))",
			"set([6])",
		},
		"a long log is cut": {`for _ in range(100): print("x" * 1023)`, strings.Repeat(strings.Repeat("x", 1023)+"\n", 64) + "\n[the rest is cut]"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantLog(t, withScript(item, tc.source), tc.want)
		})
	}
}

func TestModules(t *testing.T) {
	t.Parallel()
	const prelude = `load("encoding/base64.star", "base64"); load("encoding/csv.star", "csv"); load("encoding/json.star", "json")
load("encoding/yaml.star", "yaml"); load("hash.star", "hash"); load("krmfn.star", "krmfn")
load("math.star", "math"); load("re.star", "re"); load("time.star", "time")
r = ctx.resource_list["items"][0]
`
	for _, tc := range []struct{ expr, want string }{
		{`base64.encode("a?>~"), base64.encode("a?>~", encoding="url_raw"), base64.decode("aGk=")`, `("YT8+fg==", "YT8-fg", "hi")`},
		{`csv.read_all('a,b\r1,"2,3"\n')`, `[["a", "b"], ["1", "2,3"]]`},
		{`csv.read_all("x\n#c\na; b", comma=";", comment="#", skip=1, fields_per_record=-1, trim_leading_space=True)`, `[["a", "b"]]`},
		{`csv.write_all([["a|b", 1, True], ("c",)], comma="|")`, `"\"a|b\"|1|true\nc\n"`},
		{`json.decode(json.encode({"b": [1], "a": None}))`, `{"a": None, "b": [1]}`},
		{`yaml.loads("b: yes\na: [1.5, ~]")`, `{"a": [1.5, None], "b": True}`},
		{`yaml.dumps({"b": ["yes", 2.0], "a": {}})`, `"a: {}\nb:\n- \"yes\"\n- 2\n"`},
		{`hash.md5("a")[:8], hash.sha1("a")[:8], hash.sha256("a")[:8]`, `("0cc175b9", "86f7e437", "ca978112")`},
		{`krmfn.match_gvk(r, "example.com/v1", "Widget"), krmfn.match_gvk(r, "v1", "Widget")`, `(True, False)`},
		{`krmfn.match_name(r, "w"), krmfn.match_namespace(r, "shop"), krmfn.match_namespace({}, "shop")`, `(True, True, False)`},
		{`math.ceil(1.5), time.parse_duration("90m")`, `(2, 1h30m0s)`},
		{`re.search("b+", "abbc"), re.search("x", "a")`, `([1, 3], None)`},
		{`re.match("(a)(x)?", "bax a"), re.findall("a.", "abac")`, `([("ax", "a", "x"), ("a", "a", "")], ("ab", "ac"))`},
		{`re.split(",", "a,b,c"), re.split(",", "a,b,c", 2)`, `(("a", "b", "c"), ("a", "b,c"))`},
		{`re.sub("(a)", "$1$1", "aba", count=1), re.compile("a+").sub("x", "baa", flags=0)`, `("aaba", "bx")`},
	} {
		t.Run(tc.expr, func(t *testing.T) {
			t.Parallel()
			wantLog(t, withScript(widget, prelude+"print(repr(("+tc.expr+")))"), tc.want)
		})
	}
}

func TestFailures(t *testing.T) {
	t.Parallel()
	script := func(source string) []byte {
		return withScript(widget, `items = ctx.resource_list["items"]; r = items[0]; r["kind"] = "Changed"`+"\n"+source)
	}
	for name, tc := range map[string]struct {
		input []byte
		want  string // how the error begins
	}{
		"no config":        {withConfig(widget, "null"), "no function config"},
		"another kind":     {withConfig(widget, "{apiVersion: v1, kind: Secret}"), `function config has apiVersion "v1" and kind "Secret"`},
		"no source":        {withScript(widget, ""), "`source` must not be empty"},
		"fail":             {script(`fail("too big:", 3)`), "fail: too big: 3"},
		"fail with bytes":  {script(`fail("é"[:1])`), "fail: "},
		"syntax":           {script("def"), "script:2:4: "},
		"missing key":      {script(`r["spec"]`), `script:2:2: key "spec" not in dict`},
		"endless loop":     {script("while True: pass"), "the script went over its limit of 100000 steps"},
		"image's module":   {script(`load("xlsx.star", "xlsx"); xlsx.a`), "script:2:32: only the real starlark image has the module xlsx; to run that, use --backend"},
		"image's function": {script(`load("zipfile.star", "ZipFile"); ZipFile("")`), "script:2:41: only the real starlark image has the module ZipFile"},
		"a file":           {script(`load("starlark.go", "x")`), "script:2:1: cannot load starlark.go: there is no such module"},
		"bad pattern":      {script(`load("re.star", "re"); re.sub("(", "", "")`), "script:2:30: error parsing regexp"},
		"flags":            {script(`load("re.star", "re"); re.search("a", "A", 2)`), "script:2:33: re.search: flags are not supported"},
		"cycle":            {script(`r["self"] = [r, r]`), `ctx.resource_list["items"][0]: a value contains itself`},
		"cycle in dumps":   {script(`load("encoding/yaml.star", "yaml"); items.append(items); yaml.dumps(items)`), "script:2:68: a value contains itself"},
		"set":              {script(`r["a"] = set([1])`), `ctx.resource_list["items"][0]: YAML has no place here for a value of type set`},
		"tuple as key":     {script(`r[(1, 2)] = 1`), `ctx.resource_list["items"][0]: YAML has no place here for a value of type tuple`},
		"huge int":         {script(`r["a"] = 1 << 70`), `ctx.resource_list["items"][0]: an int has more than 64 bits`},
		"item is no dict":  {script(`items.append("x")`), `ctx.resource_list["items"][1]: it has type string`},
		"items is no list": {script(`ctx.resource_list["items"] = r`), `ctx.resource_list["items"] has type dict`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output, err := starlark.Run(tc.input, new(strings.Builder), steps)
			if err == nil || !strings.HasPrefix(err.Error(), tc.want) {
				t.Fatalf("got error %v, want %s...", err, tc.want)
			}
			results, err := krm.Inspect(output)
			if err != nil || len(results) != 1 || results[0].Severity != "error" || !strings.HasPrefix(results[0].Message, tc.want) {
				t.Errorf("got results %v, error %v", results, err)
			}
			if !strings.HasPrefix(string(output), header+widget) {
				t.Errorf("the resources changed:\n%s", output)
			}
		})
	}
}

func TestNeedsImage(t *testing.T) {
	t.Parallel()
	const load = "load('geo.star', 'geo')\n"
	for name, tc := range map[string]struct {
		input []byte
		want  bool
	}{
		"a module of the image": {withScript(widget, "x = 1\n"+load), true},
		"a module of ours":      {withScript(widget, "load('re.star', 're')"), false},
		"nobody's module":       {withScript(widget, "load('mygeo.star', 'geo')"), false},
		"in a comment":          {withScript(widget, "# "+load), false},
		"in a resource":         {withScript("- {kind: K, source: geo.star}\n", "pass"), false},
		"too long to parse":     {withScript(widget, load+strings.Repeat("(", 300_000)), true},
		"deeply nested":         {withScript(widget, load+strings.Repeat("-", 200_000)+"1"), false},
		"not YAML":              {[]byte("{geo.star"), false},
		"not a list":            {[]byte("geo.star"), false},
	} {
		if got := starlark.NeedsImage(tc.input); got != tc.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
