package folder_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
	k8syaml "sigs.k8s.io/yaml"
)

// untidy has every habit that a YAML encoder would iron out.
const untidy = `# Licence.

# About the resource.
apiVersion: v1
kind: Thing
metadata:
    name: 'web'      # aligned
    annotations: {}

spec:
    mode: 0644
    enabled: yes
    unset:
    80: http
    labels: &labels
        app: web
    selector: *labels
    extended:
        <<: *labels
        tier: front
    empty: {} # for now
    flow: [a,   b]

    wide:
      # The first.
      - name: one
        port: 1 # low

      # The second.
      - name: two
        port: 2
    compact:
    - x1 # ex
    - x2
    folded: >
      wrapped by
      hand
    script: |
      # not a comment
      echo 🙂

# The end.
`

func TestWriteChangesOnlyWhatTheFunctionDid(t *testing.T) {
	t.Parallel()
	tests := map[string]struct{ edit, want []string }{
		"nothing":         {},
		"a name":          {[]string{`"name":"web"`, `"name":"api"`}, []string{"'web'      # aligned", "'api' # aligned"}},
		"a type":          {[]string{`"port":2`, `"port":"2"`}, []string{"port: 2", `port: "2"`}},
		"a boolean":       {[]string{`"enabled":true`, `"enabled":"no"`}, []string{"enabled: yes", `enabled: "no"`}},
		"a script":        {[]string{`echo 🙂`, `true`}, []string{"echo 🙂", "true"}},
		"empty last line": {[]string{`"# not a comment\necho 🙂`, `"a\n`}, []string{"|\n      # not a comment\n      echo 🙂", `"a\n\n"`}},
		"new field":       {[]string{`"port":2`, `"a":0,"port":2`}, []string{"port: 2\n", "port: 2\n        a: 0\n"}},
		"less field":      {[]string{`"mode":420,`, ``}, []string{"    mode: 0644\n", ""}},
		"first entry": {
			[]string{`"empty":{}`, `"empty":{"k":"v"}`},
			[]string{"empty: {} # for now\n", "empty: # for now\n      k: v\n"},
		},
		"element in front": {
			[]string{`["x1"`, `["x0","x1"`, `[{"name":"one"`, `[{"name":"zero"},{"name":"one"`},
			[]string{"    - x1", "    - x0\n    - x1", "wide:\n", "wide:\n      - name: zero\n"},
		},
		"element becomes a block": {
			[]string{`"x1"`, `{"k":"v"}`},
			[]string{"    - x1 # ex\n", "    # ex\n    - k: v\n"},
		},
		"element removed": {
			[]string{`{"name":"one","port":1},`, ``},
			[]string{"      # The first.\n      - name: one\n        port: 1 # low\n", ""},
		},
		"anchor with its aliases": {
			[]string{`"app":"web"`, `"app":"api"`, `"app":"web"`, `"app":"api"`, `"app":"web"`, `"app":"api"`},
			[]string{"app: web", "app: api"},
		},
		"anchor alone": {
			[]string{`"labels":{"app":"web"}`, `"labels":{"app":"api"}`},
			[]string{"app: web", "app: api", "selector: *labels", "selector:\n      app: web", "front\n", "front\n        app: web\n"},
		},
		"merged field removed": {[]string{`"app":"web","tier"`, `"tier"`}, []string{"        <<: *labels\n", ""}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const neighbour = "--- # kept\nnot:   a resource\n"
			dir := create(t, files{"a.yaml": untidy + neighbour})
			pkg, list := read(t, dir)
			_, err := pkg.Write(carelessly(t, list, tt.edit...))
			check(t, err)
			wantFiles(t, dir, files{"a.yaml": string(replace(t, untidy, tt.want...)) + neighbour})
		})
	}
}

func TestWriteKeepsTheFormOfAFile(t *testing.T) {
	t.Parallel()
	crlf := func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") }
	utf16 := func(order unicode.Endianness, s string) string {
		s, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(s)
		check(t, err)
		return s
	}
	saved := func(name string) files {
		text := "# café\n" + configMap(name)
		return files{
			"bom.yaml":     "\ufeff" + text,
			"crlf.yaml":    crlf(text),
			"le.yaml":      utf16(unicode.LittleEndian, crlf(text)),
			"be.yaml":      utf16(unicode.BigEndian, text),
			"markers.yml":  "---\n" + text + "...\n---\n",
			"flow.yaml":    "{apiVersion: v1, kind: A, metadata: {name: " + name + "}}\n",
			"compact.json": `{"kind":"A","apiVersion":"v1","metadata":{"name":"` + name + `"},"n":[1.0,"<",null]}` + "\n",
			"tabs.json":    "{\n\t\"kind\": \"A\",\n\t\"apiVersion\": \"v1\",\n\t\"metadata\": {\n\t\t\"name\": \"" + name + "\"\n\t}\n}\n",
		}
	}
	dir := create(t, saved("before"))
	pkg, list := read(t, dir)
	_, err := pkg.Write(carelessly(t, strings.ReplaceAll(list, "before", "after")))
	check(t, err)
	wantFiles(t, dir, saved("after"))
}

// Whatever a function makes of a resource, Kubernetes must read the same from
// the file.
func TestWriteKeepsData(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, "a.yaml")
	rapid.Check(t, func(rt *rapid.T) {
		check(t, os.WriteFile(path, []byte(untidy), 0o600))
		pkg, _ := read(t, dir)
		var want map[string]any
		check(t, k8syaml.Unmarshal([]byte(untidy), &want))
		want["spec"] = mutate(rt, want["spec"])
		item, err := json.Marshal(want)
		check(t, err)
		output := `{"apiVersion":"config.kubernetes.io/v1","kind":"ResourceList","items":[` + string(item) + `]}`
		if _, err := pkg.Write([]byte(output)); err != nil {
			rt.Fatalf("%v\n%s", err, item)
		}

		text, err := os.ReadFile(filepath.Clean(path))
		check(t, err)
		var got map[string]any
		err = k8syaml.Unmarshal(text, &got)
		if diff := cmp.Diff(want, got); diff != "" {
			rt.Fatalf("error %v, data (-want +got):\n%s\n%s", err, diff, text)
		}
	})
}

// mutate replaces, removes and reorders values here and there in v.
func mutate(t *rapid.T, v any) any {
	rarely := func() bool { return rapid.IntRange(0, 15).Draw(t, "roll") == 7 }
	if rarely() {
		text := rapid.StringOf(rapid.RuneFrom([]rune("ay1 \n\t:#-"))).Draw(t, "text")
		return rapid.SampledFrom([]any{text, text, nil, true, 1.5, []any{}, []any{text}, map[string]any{text: text}}).Draw(t, "value")
	}
	switch v := v.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			if v[key] = mutate(t, v[key]); rarely() {
				delete(v, key)
			}
		}
	case []any:
		for i := range v {
			v[i] = mutate(t, v[i])
		}
		return rapid.Permutation(v).Draw(t, "order")
	}
	return v
}
