package folder_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/protocol/krm/folder"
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
      internal.config.kubernetes.io/id: "1"  # fnfleet checks whether this comment comes back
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

func TestReadNamesWhatItSkips(t *testing.T) {
	t.Parallel()
	dir := create(t, files{
		"a.yaml": configMap("a"), "B.YAML": configMap("b"), "notes.txt": "",
		".krmignore": "\ufeffknown.yaml\r\n", "plain/.krmignore": "c.yaml\n", "plain/c.yaml": configMap("c"),
		"array.json": `[{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}]`,
		"array.yaml": configMap("d") + "---\n- {apiVersion: v1, kind: Pod, metadata: {name: b}}\n",
		"patch.yaml": "- op: add\n", "owners.json": `[{"apiVersion": "v1", "kind": "Pod", "name": "a"}]`,
	})
	for link, target := range map[string]string{"link.yaml": "a.yaml", "broken.yml": "none", "linked": "plain", "known.yaml": "a.yaml", "README": "notes.txt"} {
		check(t, os.Symlink(target, filepath.Join(dir, link)))
	}
	pkg, _ := read(t, dir)
	var got []string
	for _, warning := range pkg.Warnings() {
		cause, _, _ := strings.Cut(strings.TrimPrefix(warning, dir+"/"), ";")
		got = append(got, cause)
	}
	want := []string{
		"B.YAML is skipped, as in kpt, for the case of its name",
		"array.json has resources in an array, which is skipped",
		"array.yaml has resources in an array, which is skipped",
		"broken.yml is skipped, as it is a symbolic link",
		"link.yaml is skipped, as it is a symbolic link",
		"linked is skipped, as it is a symbolic link",
		"plain/.krmignore has no effect, as its folder has no Kptfile",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("warnings (-want +got):\n%s", diff)
	}
}

// kyaml takes "db-extra" for a part of the subpackage "db", and so reads what the user has told it to ignore.
func TestIgnoreFileCoversAFolderNamedLikeASubpackage(t *testing.T) {
	t.Parallel()
	_, list := read(t, create(t, files{".krmignore": "a.yaml\n", "db/Kptfile": configMap("db"), "db/a.yaml": configMap("seen"), "db-extra/a.yaml": configMap("ignored")}))
	if !strings.Contains(list, "seen") || strings.Contains(list, "ignored") {
		t.Errorf("got\n%s\nwant db/a.yaml and not db-extra/a.yaml", list)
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
		"tab":              {"a.yaml", configMap("a") + "---\ndata:\n\tk: v\n", "a.yaml: line 7: invalid YAML: found character that cannot start any token; indent with spaces"},
		"bad indentation":  {"a.yaml", configMap("a") + "  labels:\n    a: b\n   c: d\ndata: {}\n", "line 7: invalid YAML"},
		"open quote":       {"a.yaml", configMap("a") + "a: 'b\nc: d\n", "close the quote"},
		"pasted":           {"a.yaml", "kind:\u00a0Pod\napiVersion: v1\n", "non-breaking space"},
		"fence":            {"a.yaml", "```yaml\r\n" + configMap("a") + "```\r\n", "a.yaml: line 1: found a Markdown code fence; remove the ``` lines"},
		"fence in prose":   {"a.yaml", "Save this\n\n~~~\n" + configMap("a") + "~~~\n", "line 3: found a Markdown code fence; remove the ~~~ lines"},
		"closing fence":    {"a.yaml", configMap("a") + "---\n" + configMap("b") + "```\n", "line 10: found a Markdown code fence"},
		"fenced JSON":      {"a.json", "```json\n{\"apiVersion\": \"v1\"}\n```\n", "a.json: line 1: found a Markdown code fence"},
		"fence in a value": {"a.yaml", configMap("a") + "a: |\n  ```\nb: 'c\n", "close the quote"},
		"Latin-1":          {"a.yaml", configMap("a") + "# caf\xe9 au lait\nb: c\n", "line 5: invalid YAML: invalid trailing UTF-8 octet; save it as UTF-8"},
		"no separator":     {"a.yaml", configMap("a") + configMap("b"), `line 5: key "apiVersion" appears twice`},
		"template":         {"a.yaml", configMap("{{ name }}"), "line 4: a key is not a plain value"},
		"no kind":          {"a.yaml", "apiVersion: v1\nKind: Pod\nmetadata: {name: a}\n", "line 1: the resource has no kind"},
		"annotation list":  {"a.yaml", configMap("a") + "  annotations: [a]\n", "annotations that are not a mapping"},
		"alias bomb":       {"a.yaml", bomb, "aliases expand to too much data"},
		"hidden resource":  {".a.yaml", configMap("a") + "a: 'b\n", "close the quote"},
		"trailing comma":   {"a.json", "{\n\"apiVersion\": \"v1\",\n}", "a.json: line 3: invalid JSON"},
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
