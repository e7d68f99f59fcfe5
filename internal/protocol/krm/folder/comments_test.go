package folder_test

import (
	"strings"
	"testing"
)

func TestWriteTakesTheFunctionsComments(t *testing.T) {
	t.Parallel()
	const setters = "data:\n  first: web   # kpt-set: ${app}\n  # About second.\n  second: db # kpt-set: ${db}\n  third: web\n"
	// reprinted acts as a function with a YAML library, which does not keep the spaces before a comment.
	reprinted := []string{"  # fnfleet", " # fnfleet"}
	tests := map[string]struct {
		data       string
		edit, want []string
	}{
		"added, with the text of another": {setters, []string{"third: web", "third: web # kpt-set: ${app}"}, nil},
		"changed to the text of another":  {setters, []string{"db # kpt-set: ${db}", "web # kpt-set: ${app}"}, nil},
		"added above":                     {setters, []string{"third:", "# New.\n    third:"}, []string{"third:", "# New.\n  third:"}},
		"changed above":                   {setters, []string{"About second", "Second"}, nil},
		"removed":                         {setters, append([]string{" # kpt-set: ${db}", ""}, reprinted...), []string{" # kpt-set: ${db}", ""}},
		"removed above":                   {setters, []string{"    # About second.\n", ""}, []string{"  # About second.\n", ""}},
		"the only one removed":            {"data: {} # to do\n", append([]string{" # to do", ""}, reprinted...), []string{" # to do", ""}},
		"removed with a new value":        {setters, []string{"db # kpt-set: ${db}", "web"}, nil},
		"lost by setting a value": {
			setters, append([]string{"db # kpt-set: ${db}", "cache"}, reprinted...), []string{"second: db", "second: cache"},
		},
		"added below an alias": {
			"a: &a\n  k: v\nb: *a\n", []string{"b:\n    k: v", "b:\n    k: v # here"}, []string{"b: *a", "b:\n  k: v # here"},
		},
		"beside a merge key": {
			"a: &a {k: v}\nb:\n  <<: *a # defaults\n  c: old\n", []string{"c: old", "c: new"}, nil,
		},
		"between brackets": {
			"args: [\n  a, # first\n  b,\n] # all\n", []string{"- b", "- c"}, []string{"[\n  a, # first\n  b,\n] # all", "# all\n- a # first\n- c"},
		},
		"around a removed field": {
			"a: 1\n\n# Section.\n\n# About b.\nb: 2 # two\n  # More on b.\nc: 3\n",
			append([]string{"  # Section.\n\n  # About b.\n  b: 2 # two\n", "", "  # More on b.\n\n", ""}, reprinted...),
			[]string{"# About b.\nb: 2 # two\n  # More on b.\n", ""},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			text := configMap("a") + tt.data
			dir := create(t, files{"a.yaml": text})
			pkg, list := read(t, dir)
			_, err := pkg.Write(replace(t, list, tt.edit...))
			check(t, err)
			if tt.want == nil {
				tt.want = tt.edit
			}
			wantFiles(t, dir, files{"a.yaml": string(replace(t, text, tt.want...))})
		})
	}
}

// kyaml loses a comment that stands apart above an empty element, which is no removal.
func TestCommentThatKyamlLosesStays(t *testing.T) {
	t.Parallel()
	content := files{"a.yaml": "apiVersion: v1\nkind: A\nspec:\n  list:\n  # Apart.\n\n  -\n"}
	dir := create(t, content)
	pkg, list := read(t, dir)
	output := roundTrip(t, list, nil)
	if strings.Contains(output, "Apart") {
		t.Fatal("kyaml now keeps this comment; find one that it loses, or remove fragileComments")
	}
	_, err := pkg.Write([]byte(output))
	check(t, err)
	wantFiles(t, dir, content)
}

func TestNewResourceHasItsComments(t *testing.T) {
	t.Parallel()
	resource := "# Generated.\n" + configMap("a") + "data: # all\n  k: v # one\n  # more: later\n\n# Apart.\n\nother: 1\n"
	dir := create(t, files{"configmap_a.yaml": "# Licence.\n"})
	pkg, _ := read(t, dir)
	_, err := pkg.Write([]byte(header + "items:\n- " + strings.ReplaceAll(resource, "\n", "\n  ")))
	check(t, err)
	wantFiles(t, dir, files{"configmap_a.yaml": "# Licence.\n---\n" + strings.Replace(resource, "later\n\n", "later\n", 1)})
}

func TestCommentsAroundAResourceOutliveIt(t *testing.T) {
	t.Parallel()
	const licence, disabled = "# Copyright the authors.\n", "---\n# kind: Secret\n"
	a, b := "# About a.\n"+configMap("a"), configMap("b")
	moveA, index := "a "+internalPath+"new.yaml", " config.kubernetes.io/index: "
	tests := map[string]struct {
		text  string
		items []string
		want  files
	}{
		"the whole file moves":    {licence + "---\n" + a + disabled, []string{moveA}, files{"new.yaml": licence + "---\n" + a + disabled}},
		"the first moves":         {"# Header.\n\n" + a + "---\n" + b, []string{moveA, "b"}, files{"a.yaml": "# Header.\n\n" + b, "new.yaml": a}},
		"the first is removed":    {"# Header.\n\n" + a + "---\n" + b, []string{"b"}, files{"a.yaml": "# Header.\n\n" + b}},
		"an attached licence":     {licence + configMap("a") + "---\n" + b, []string{"b"}, files{"a.yaml": licence + "\n" + b}},
		"the first goes last":     {licence + "\n" + a + "---\n" + b, []string{"a" + index + "'2'", "b"}, files{"a.yaml": licence + "\n" + b + "---\n" + a}},
		"the only one is removed": {licence + "\n" + a + "\n# The end.\n" + disabled, nil, files{"a.yaml": licence + "\n# The end.\n" + disabled}},
		"nothing else is there":   {"%YAML 1.2\n---\n" + a + "...\n", nil, files{}},
		"it becomes JSON": {
			a, []string{"a " + internalPath + "a.json"},
			files{"a.yaml": "# About a.\n", "a.json": "{\n  \"apiVersion\": \"v1\",\n  \"kind\": \"ConfigMap\",\n  \"metadata\": {\n    \"name\": \"a\"\n  }\n}\n"},
		},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := create(t, files{"a.yaml": tt.text})
			pkg, _ := read(t, dir)
			_, err := pkg.Write(listOf(tt.items...))
			check(t, err)
			wantFiles(t, dir, tt.want)
		})
	}
}
