package definition_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const typeLines = "apiVersion: fnfleet.dev/v1alpha1\nkind: Function\n"

// document returns a definition whose spec has these lines, the first of them on line 5.
func document(name string, spec ...string) string {
	return typeLines + "metadata: {name: " + name + "}\nspec:\n  " + strings.Join(spec, "\n  ") + "\n"
}

func function(name string, spec v1alpha1.FunctionSpec) *v1alpha1.Function {
	f := &v1alpha1.Function{Spec: spec}
	f.Name = name
	f.Default()
	return f
}

func duration(d time.Duration) *metav1.Duration { return &metav1.Duration{Duration: d} }

// wantParsed also checks that each function survives being sent as JSON, as "fnfleet apply" sends it.
func wantParsed(t rapid.TB, text string, want ...*v1alpha1.Function) {
	t.Helper()
	check := func(what string, data []byte, want ...*v1alpha1.Function) {
		t.Helper()
		got, err := definition.Parse(data)
		if err != nil {
			t.Fatalf("%s: %v", what, err)
		}
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
			t.Fatalf("%s (-want +got):\n%s", what, diff)
		}
	}
	check("as written", []byte(text), want...)
	for _, f := range want {
		check("as sent", testkit.Must(json.Marshal(f)), f)
	}
}

func TestFields(t *testing.T) {
	type spec = v1alpha1.FunctionSpec
	cat := []string{"cat"}
	for name, tc := range map[string]struct {
		lines []string
		want  spec
	}{
		"defaults": {[]string{"command: [cat]"}, spec{
			Protocol: "krm", Command: cat, StartAhead: new(true), Timeout: duration(time.Minute), MaxAttempts: new(int32(3)), MaxQueued: new(int32(100_000)),
			Pods: v1alpha1.PodPolicy{Max: new(int32(4)), Concurrency: new(int32(2)), IdleTimeout: duration(30 * time.Minute)},
		}},
		"stdio does not start ahead": {[]string{"command: [cat]", "protocol: stdio"}, spec{Protocol: "stdio", Command: cat, StartAhead: new(false)}},
		"max follows a high min":     {[]string{"command: [cat]", "pods: {min: 9}"}, spec{Command: cat, Pods: v1alpha1.PodPolicy{Min: 9, Max: new(int32(9))}}},
		"a built-in":                 {[]string{"builtin: set-namespace"}, spec{Builtin: "set-namespace"}},
		"empty fields are left out":  {[]string{"command: [cat]", "timeout:", "env: []", "pods: null"}, spec{Command: cat}},
		"an HTTP image":              {[]string{"image: web", "protocol: http", "port: 80"}, spec{Image: "web", Protocol: "http", Port: 80}},
		"an HTTP command":            {[]string{"command: [cat]", "protocol: http", "gracePeriod: 0s"}, spec{Command: cat, Protocol: "http", PodSettings: v1alpha1.PodSettings{GracePeriod: duration(0)}}},
		"source has pods' settings with no image": {
			[]string{"runtime: python313", "source: {inline: {handler.py: code}}", "serviceAccountName: a"},
			spec{
				Protocol: "http", Runtime: "python313", Source: &v1alpha1.Source{Inline: map[string]string{"handler.py": "code"}},
				PodSettings: v1alpha1.PodSettings{ServiceAccountName: "a"},
			},
		},
		"zero and false are kept": {
			[]string{"command: [cat]", "startAhead: no", "pods: {idleTimeout: 0}"},
			spec{Command: cat, StartAhead: new(false), Pods: v1alpha1.PodPolicy{IdleTimeout: duration(0)}},
		},
		"every field": {
			[]string{
				"protocol: stdio", "command: [cat]", "env: [{name: A, value: b}, {name: EMPTY}]", "workingDir: /srv", "startAhead: true",
				"matches: [{image: example.com/fn, versions: '>=1.2 <2'}]", "timeout: 1h30m", "maxAttempts: 010", "maxQueued: 1_000",
				"pods: {min: 1, max: 2, concurrency: 3, idleTimeout: 4s, maxCalls: 5}",
			},
			spec{
				Protocol: "stdio", Command: cat, Env: []v1alpha1.EnvVar{{Name: "A", Value: "b"}, {Name: "EMPTY"}}, WorkingDir: "/srv", StartAhead: new(true),
				Matches: []v1alpha1.ImageMatch{{Image: "example.com/fn", Versions: ">=1.2 <2"}},
				Timeout: duration(90 * time.Minute), MaxAttempts: new(int32(10)), MaxQueued: new(int32(1000)),
				Pods: v1alpha1.PodPolicy{Min: 1, Max: new(int32(2)), Concurrency: new(int32(3)), IdleTimeout: duration(4 * time.Second), MaxCalls: 5},
			},
		},
	} {
		t.Run(name, func(t *testing.T) { wantParsed(t, document("fn", tc.lines...), function("fn", tc.want)) })
	}
}

func TestTextStaysText(t *testing.T) {
	for _, word := range []string{"1.10", "no", "true", "010", "0x1F", "1e3", "1_000", "12:30", "2026-01-02", ".inf"} {
		t.Run(word, func(t *testing.T) {
			want := function("fn", v1alpha1.FunctionSpec{Command: []string{"sleep", word}, Env: []v1alpha1.EnvVar{{Name: "A", Value: word}}})
			wantParsed(t, document("fn", "command: [sleep, "+word+"]", "env: [{name: A, value: "+word+"}]"), want)
			wantParsed(t, document("fn", "command:", "- sleep", "- "+word, "env:", "- name: A", "  value: "+word), want)
		})
	}
}

func TestNullInAListIsAWord(t *testing.T) {
	want := function("fn", v1alpha1.FunctionSpec{Command: []string{"echo", "null", "NULL", "~"}})
	wantParsed(t, document("fn", "command: [echo, null, NULL, ~]"), want)
	wantParsed(t, document("fn", "command:", "- echo", "- null", "- NULL", "- ~"), want)
}

func TestNullFieldIsLeftOut(t *testing.T) {
	want := function("fn", v1alpha1.FunctionSpec{Command: []string{"cat"}, Env: []v1alpha1.EnvVar{{Name: "A"}}})
	wantParsed(t, document("fn", "command: [cat]", "env: [{name: A, value: }]"), want)
	wantParsed(t, document("fn", "command: [cat]", "env:", "- name: A", "  value: null"), want)
	wantParsed(t, `{"apiVersion": "fnfleet.dev/v1alpha1", "kind": "Function", "metadata": {"name": "fn"},
		"spec": {"command": ["cat"], "env": [{"name": "A", "value": null}]}}`, want)
}

func TestWaysToSaveAFile(t *testing.T) {
	plain := document("fn", "command:", "- sh", "- |", "  café 🙂", "  two")
	windows := strings.ReplaceAll(plain, "\n", "\r\n")
	utf16 := func(order unicode.Endianness) string {
		return testkit.Must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows))
	}
	asJSON := "{\n\t" + `"apiVersion": "fnfleet.dev/v1alpha1", "kind": "Function", "metadata": {"name": "fn"},
		"spec": {"command": ["sh", "caf\u00e9 \ud83d\ude42\ntwo\n"]}}`
	for name, text := range map[string]string{
		"plain":                   plain,
		"CRLF":                    windows,
		"a byte-order mark":       "\ufeff" + plain,
		"UTF-16, little-endian":   utf16(unicode.LittleEndian),
		"UTF-16, big-endian":      utf16(unicode.BigEndian),
		"among empty documents":   "---\n# nothing\n---\n" + plain + "---\n...\n",
		"JSON":                    asJSON,
		"JSON with the mark":      "\ufeff" + asJSON,
		"with a cluster's stamps": strings.Replace(plain, "{name: fn}", "{name: fn, creationTimestamp: 2026-01-02T03:04:05Z}", 1),
	} {
		t.Run(name, func(t *testing.T) {
			wantParsed(t, text, function("fn", v1alpha1.FunctionSpec{Command: []string{"sh", "café 🙂\ntwo\n"}}))
		})
	}
}

func TestNothingDefinesNothing(t *testing.T) {
	for name, text := range map[string]string{"empty": "", "a comment": "# later\n", "separators": "---\n---\n", "null": "null"} {
		t.Run(name, func(t *testing.T) { wantParsed(t, text) })
	}
}

func TestAnchorsLabelsAndSeveralDocuments(t *testing.T) {
	first := function("a", v1alpha1.FunctionSpec{Command: []string{"echo", "a"}, Env: []v1alpha1.EnvVar{{Name: "A", Value: "x"}, {Name: "B", Value: "x"}}})
	first.Labels = map[string]string{"version": "1.10"}
	wantParsed(t,
		document("&name a, labels: {version: 1.10}", "command: [echo, *name]", "env: [&first {name: A, value: x}, {<<: *first, name: B}]")+
			"---\n"+document("b", "command: [cat]"),
		first, function("b", v1alpha1.FunctionSpec{Command: []string{"cat"}}))
}

func TestAnyValidFunctionSurvivesJSON(t *testing.T) {
	text := rapid.String().Filter(func(s string) bool { return !strings.ContainsRune(s, 0) })
	rapid.Check(t, func(t *rapid.T) {
		f := function("fn", v1alpha1.FunctionSpec{
			Command:    append([]string{"run"}, rapid.SliceOf(text).Draw(t, "arguments")...),
			Env:        []v1alpha1.EnvVar{{Name: "A", Value: text.Draw(t, "value")}},
			WorkingDir: text.Draw(t, "folder"),
			StartAhead: new(rapid.Bool().Draw(t, "startAhead")),
			Timeout:    duration(time.Duration(rapid.Int64Range(int64(time.Millisecond), int64(definition.MaxDuration)).Draw(t, "timeout"))),
			MaxQueued:  new(rapid.Int32Range(1, 999_999_999).Draw(t, "maxQueued")),
		})
		wantParsed(t, string(testkit.Must(json.Marshal(f))), f)
	})
}
