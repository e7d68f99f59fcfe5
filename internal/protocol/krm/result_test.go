package krm_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

const header = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\n"

// aliasBomb defines the anchor l9, which stands for a billion values.
func aliasBomb() string {
	text := []byte("l0: &l0 x\n")
	for i := range 9 {
		text = fmt.Appendf(text, "l%d: &l%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*l%d,", i), 10))
	}
	return string(text)
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got error %v, want one line with %q", err, part)
	}
}

func TestInspect(t *testing.T) {
	t.Parallel()
	tests := map[string]struct {
		output string
		want   []krm.Result
	}{
		"no items":            {output: header},
		"empty documents":     {output: "---\n" + header + "items:\n---\n# end\n"},
		"unexpanded bomb":     {output: header + aliasBomb() + "items: [{a: *l9}]\n"},
		"results of odd type": {output: header + "results: 7\n"},
		"every field": {
			output: header + `results:
- message: too few
  severity: error
  resourceRef: {apiVersion: apps/v1, kind: Deployment, namespace: ns, name: web}
  field: {path: spec.replicas}
  file: {path: deploy.yaml, index: 1}
`,
			want: []krm.Result{{
				Severity: "error", Message: "too few", Resource: "apps/v1/Deployment ns/web", Field: "spec.replicas", File: "deploy.yaml",
			}},
		},
		"legacy shape": {
			output: `apiVersion: config.kubernetes.io/v1alpha1
kind: ResourceList
results:
  name: lint
  items: [{message: old, resourceRef: {kind: Pod, metadata: {name: p}}}]
`,
			want: []krm.Result{{Message: "old", Resource: "Pod p"}},
		},
		"odd entries": {
			output: header + aliasBomb() + "results: [null, [1], bare, {message: {a: b}}, {message: 3, field: f}, *l9, &me [*me]]\n",
			want:   []krm.Result{{Message: "bare"}, {Message: "3", Field: "f"}},
		},
		"JSON that YAML rejects": {
			output: `{"apiVersion":"config.kubernetes.io\/v1","kind":"ResourceList","results":[{"message":"\ud83d\ude00"}]}`,
			want:   []krm.Result{{Message: "\U0001F600"}},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got, err := krm.Inspect([]byte(tt.output))
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(tt.want, got); diff != "" {
				t.Errorf("results (-want +got):\n%s", diff)
			}
		})
	}
}

// Parsed, each of these outputs would take 40 MiB or more.
func TestInspectBuildsNoTree(t *testing.T) {
	const n = 250_000
	many := func(piece string) string { return strings.Repeat(piece, n) }
	var anchors strings.Builder
	for i := range n {
		fmt.Fprintf(&anchors, "&a%d 1,", i)
	}
	const failed = "results: [{severity: error, message: last}]\n"
	for name, output := range map[string]string{
		"JSON":        `{"apiVersion":"config.kubernetes.io/v1","kind":"ResourceList","items":[{"a":[` + many("0,") + `0]}],"results":[{"severity":"error","message":"last"}]}`,
		"a flow list": header + "items:\n- a: [" + many("0,\n  ") + "]\n" + failed,
		"a block map": header + "items:\n- a: 'wrapped\n    text'\n" + many("  k: v\n") + failed,
		"the top":     header + many("k: v\n") + failed,
		"anchors":     header + "items: [{a: [" + anchors.String() + "*a0, *a249999]}]\n" + failed,
		"results":     header + "results:\n" + many("- a\n") + "- {severity: error, message: last}\n",
		"one result":  header + "results: [{severity: error, tags: [" + many("0,") + "], message: last}]\n",
	} {
		data := []byte(output)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		results, err := krm.Inspect(data)
		runtime.ReadMemStats(&after)
		if err != nil || len(results) == 0 || results[0].Message != "last" {
			t.Errorf("%s: %d results and error %v", name, len(results), err)
		}
		if took := after.TotalAlloc - before.TotalAlloc; took > 16<<20 {
			t.Errorf("%s: it allocated %d MiB", name, took>>20)
		}
	}
}

func TestInspectNamesTheLineInALargeOutput(t *testing.T) {
	t.Parallel()
	_, err := krm.Inspect([]byte(header + "items:\n" + strings.Repeat("- a: b\n", 50_000) + " c: d\n"))
	wantError(t, err, "line 50004: invalid YAML")
}

func TestInspectCutsALongMessage(t *testing.T) {
	t.Parallel()
	for piece, list := range map[string]string{
		"é":          header + "results:\n- message: %s\n",
		`\U000000e9`: header + "results:\n- message: \"%s\"\n",
		`\u00e9`:     `{"apiVersion":"config.kubernetes.io/v1","kind":"ResourceList","results":[{"message":"%s"}]}`,
		"éé":         header + "results:\n- message: |\n    %s\n",
	} {
		results, err := krm.Inspect(fmt.Appendf(nil, list, strings.Repeat(piece, 50_000)))
		if err != nil || len(results) != 1 || !strings.HasPrefix(results[0].Message, strings.Repeat("é", 2000)) || len(results[0].Message) > 32<<10 {
			t.Errorf("%s: got %.100v and error %v", piece, results, err)
		}
	}
}

func TestMeasure(t *testing.T) {
	t.Parallel()
	list := []byte(header + "items:\n- {}\n- {kind: Pod, metadata: {name: p}, a: [1, 2, 3]}\n") // 12 in the Pod, 20 in all
	if size, err := krm.Measure(list, 20, 12); err != nil || size != (krm.Size{Nodes: 20, Largest: 12, IsExact: true}) {
		t.Errorf("got %+v and error %v", size, err)
	}
	_, err := krm.Measure(list, 20, 11)
	wantError(t, err, `line 5: "Pod p" has more than 11 keys and values`)
	_, err = krm.Measure(list, 19, 12)
	wantError(t, err, "the input has 20 keys and values, and the limit is 19")
}

func TestParseConfig(t *testing.T) {
	t.Parallel()
	for _, values := range []int{1, 200_000} {
		items := `[{"a":[` + strings.Repeat("0,", values) + "0]}]"
		for _, list := range []string{
			header + "functionConfig:\n  kind: A\n  data:\n    source: |\n      text\n# the items\nitems: " + items,
			header + "items: " + items + "\nfunctionConfig: {data: {source: \"text\\n\"}}",
			`{"apiVersion":"config.kubernetes.io/v1","kind":"ResourceList","items":` + items + `,"functionConfig":{"data":{"source":"text\n"}}}`,
		} {
			if got := krm.Value(krm.ParseConfig([]byte(list)), "data", "source"); got != "text\n" {
				t.Errorf("got %q from %.200s", got, list)
			}
		}
		if config := krm.ParseConfig([]byte(header + "items: " + items)); config != nil {
			t.Errorf("found the config %v", config)
		}
	}
}

func TestInspectRejects(t *testing.T) {
	t.Parallel()
	for output, want := range map[string]string{
		"":                                       "it is empty",
		"null":                                   "it is empty",
		"starting\n\nup\n":                       `it is the text "starting\nup"`,
		"\x00\x01":                               "control characters",
		"[1]":                                    "it is a list",
		"kind: Pod\n":                            `its kind is "Pod"`,
		"kind: ResourceList\napiVersion: v2\n":   `its apiVersion is "v2"`,
		header + "---\n" + header:                "2 YAML documents",
		header + header:                          "more than one kind",
		header + "items: {}\n":                   "items is a mapping",
		header + "items: [{}, 3]\n":              "items[1]",
		header + "items:\n- a: b\n  c: d\n e: f": "line 6: invalid YAML",
	} {
		_, err := krm.Inspect([]byte(output))
		wantError(t, err, want)
	}
}

func TestResultString(t *testing.T) {
	t.Parallel()
	for want, r := range map[string]krm.Result{
		"[error] v1/Pod ns/p spec.x (p.yaml): bad": {Severity: "error", Message: "bad", Resource: "v1/Pod ns/p", Field: "spec.x", File: "p.yaml"},
		"[info] done":       {Severity: "info", Message: "done"},
		"(p.yaml)":          {File: "p.yaml"},
		"two lines [31mred": {Message: "two\n  lines\x1b[31mred\n"},
	} {
		if got := r.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzInspect(f *testing.F) {
	f.Add(header + "items: [&a {k: v}, {<<: *a}]\nresults: [{message: m, file: {path: p}}]\n")
	f.Add(`{"apiVersion":"config.kubernetes.io/v1","kind":"ResourceList","items":[{"a":[1,null]}]}`)
	f.Fuzz(func(t *testing.T, output string) {
		if _, err := krm.Inspect([]byte(output)); err != nil {
			wantError(t, err, "output is not a ResourceList")
		}
	})
}

func BenchmarkInspect(b *testing.B) {
	item := "- apiVersion: v1\n  kind: ConfigMap\n  metadata:\n    name: settings\n  data:\n    key: value\n"
	output := []byte(header + "items:\n" + strings.Repeat(item, 10) + "results:\n- message: done\n")
	b.SetBytes(int64(len(output)))
	for b.Loop() {
		if _, err := krm.Inspect(output); err != nil {
			b.Fatal(err)
		}
	}
}
