package folder_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/krm"
	"github.com/fnfleet/fnfleet/internal/krm/folder"
)

func TestResourceList(t *testing.T) {
	t.Parallel()
	pkg, _ := read(t, create(t, files{"sub/a.yaml": "apiVersion: v1 # why\nkind: Thing\n"}))
	config, err := krm.ConfigFromArgs(nil)
	check(t, err)
	got, err := pkg.ResourceList(config)
	check(t, err)
	want := header + `items:
- apiVersion: v1 # why
  kind: Thing
  metadata:
    annotations:
      config.kubernetes.io/index: "0"
      config.kubernetes.io/path: sub/a.yaml
      internal.config.kubernetes.io/index: "0"
      internal.config.kubernetes.io/path: sub/a.yaml
functionConfig:
  apiVersion: v1
  kind: ConfigMap
  metadata:
    name: function-input
  data: {}
`
	if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Errorf("list (-want +got):\n%s", diff)
	}
}

func TestReadFindsResources(t *testing.T) {
	t.Parallel()
	dir := create(t, files{
		"Kptfile":             configMap("kptfile"),
		"a.yml":               "%YAML 1.2\n---\n# only a comment\n---\n" + configMap("a0") + "...\n--- # next\n" + configMap("a1") + "---\n",
		"b.json":              `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}}`,
		"sub/Kptfile":         configMap("sub"),
		"sub/.krmignore":      "templates/\r\n",
		"sub/templates/x.yml": "{{- if .Values.x }}\n",
		"Chart.yaml":          "apiVersion: v2\nname: chart\n",
		"list.yaml":           "- op: add\n",
		"empty.yaml":          "",
		"tsconfig.json":       "// not quite JSON\n{}",
		"notes.txt":           configMap("notes"),
		".git/x.yaml":         configMap("hidden"),
		"._a.yml":             "\x00\x05",
	})
	check(t, os.Symlink("a.yml", filepath.Join(dir, "link.yaml")))

	_, text := read(t, dir)
	list, err := krm.ParseList([]byte(text))
	check(t, err)
	var got []string
	for _, item := range list.Items {
		got = append(got, krm.PathOf(item)+" "+krm.Annotation(item, krm.LegacyIndexAnnotation)+" "+krm.RefOf(item).Name)
	}
	want := []string{"Kptfile 0 kptfile", "a.yml 0 a0", "a.yml 1 a1", "b.json 0 b", "sub/Kptfile 0 sub"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("items (-want +got):\n%s", diff)
	}
}

func TestReadRejects(t *testing.T) {
	t.Parallel()
	levels := []byte(configMap("a") + "l0: &l0 x\n")
	for i := range 9 {
		levels = fmt.Appendf(levels, "l%d: &l%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*l%d,", i), 10))
	}
	bomb := string(levels)
	tests := map[string]struct{ file, content, want string }{
		"tab":             {"a.yaml", configMap("a") + "---\ndata:\n\tk: v\n", "a.yaml: line 7: invalid YAML: found character that cannot start any token; indent with spaces"},
		"bad indentation": {"a.yaml", configMap("a") + "  labels:\n    a: b\n   c: d\ndata: {}\n", "line 7: invalid YAML"},
		"open quote":      {"a.yaml", configMap("a") + "a: 'b\nc: d\n", "close the quote"},
		"pasted":          {"a.yaml", "kind:\u00a0Pod\napiVersion: v1\n", "non-breaking space"},
		"Latin-1":         {"a.yaml", configMap("a") + "# caf\xe9 au lait\nb: c\n", "line 5: invalid YAML: invalid trailing UTF-8 octet; save it as UTF-8"},
		"no separator":    {"a.yaml", configMap("a") + configMap("b"), `line 5: key "apiVersion" appears twice`},
		"template":        {"a.yaml", configMap("{{ name }}"), "line 4: a key is not a plain value"},
		"no kind":         {"a.yaml", "apiVersion: v1\nKind: Pod\nmetadata: {name: a}\n", "line 1: the resource has no kind"},
		"annotation list": {"a.yaml", configMap("a") + "  annotations: [a]\n", "annotations that are not a mapping"},
		"alias bomb":      {"a.yaml", bomb, "aliases expand to too much data"},
		"trailing comma":  {"a.json", "{\n\"apiVersion\": \"v1\",\n}", "a.json: line 3: invalid JSON"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := folder.Read(create(t, files{tt.file: tt.content}))
			wantError(t, err, tt.want)
		})
	}
}

func TestReadNeedsAFolder(t *testing.T) {
	t.Parallel()
	dir := create(t, files{"a.yaml": configMap("a")})
	for name, want := range map[string]string{"missing": "does not exist", "a.yaml": "is a file"} {
		_, err := folder.Read(filepath.Join(dir, name))
		wantError(t, err, want)
	}
}
