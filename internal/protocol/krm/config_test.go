package krm_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
	k8syaml "sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

func TestConfigFromArgsKeepsStrings(t *testing.T) {
	t.Parallel()
	tricky := rapid.SampledFrom([]string{"yes", "N", "010", "null", "~", "a: b", "", "1:30", "1e3", "2001-01-01", "<<", "=", "a=b", "# c"})
	values := rapid.OneOf(tricky, rapid.StringOf(rapid.RuneFrom([]rune("a1 \n\t:#-'"))), rapid.String())
	rapid.Check(t, func(t *rapid.T) {
		value := values.Draw(t, "value")
		config, err := krm.ConfigFromArgs([]string{"on=first", "on=" + value})
		if err != nil {
			t.Fatal(err)
		}
		// Read it back as Kubernetes would, by the rules of YAML 1.1.
		var got map[string]any
		if err := k8syaml.Unmarshal([]byte(config.MustString()), &got); err != nil {
			t.Fatal(err)
		}
		want := map[string]any{
			"apiVersion": "v1", "kind": "ConfigMap",
			"metadata": map[string]any{"name": "function-input"},
			"data":     map[string]any{"on": value},
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("config (-want +got):\n%s", diff)
		}
	})
}

func TestConfigFromArgsRejects(t *testing.T) {
	t.Parallel()
	for arg, want := range map[string]string{"word": "key=value", "=v": "key=value", "k=\xff": "UTF-8"} {
		_, err := krm.ConfigFromArgs([]string{arg})
		wantError(t, err, want)
	}
}

func TestConfigFromFile(t *testing.T) {
	t.Parallel()
	const resource = "apiVersion: v1\nkind: ConfigMap\n"
	tests := map[string]struct{ content, wantErr string }{
		"clean":         {content: resource},
		"from Windows":  {content: "\ufeff---\r\napiVersion: v1\r\nkind: ConfigMap\r\n---\r\n"},
		"JSON":          {content: `{"apiVersion": "v1", "kind": "ConfigMap"}`},
		"empty":         {content: "# nothing\n", wantErr: "has 0 resources"},
		"two resources": {content: resource + "---\n" + resource, wantErr: "has 2 resources"},
		"plain data":    {content: "team: a\n", wantErr: "line 1: not a Kubernetes resource"},
		"tab":           {content: resource + "data:\n\ta: b\n", wantErr: "config.yaml: line 4: invalid YAML"},
		"alias bomb":    {content: resource + aliasBomb(), wantErr: "too much data"},
		"alias cycle":   {content: resource + "a: &a [*a]\n", wantErr: "nested too deeply"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "config.yaml")
			if err := os.WriteFile(path, []byte(tt.content), 0o600); err != nil {
				t.Fatal(err)
			}
			config, err := krm.ConfigFromFile(path)
			if tt.wantErr != "" {
				wantError(t, err, tt.wantErr)
			} else if err != nil || config.MustString() != resource {
				t.Errorf("got %q, %v; want %q", config.MustString(), err, resource)
			}
		})
	}
}

func TestSetConfig(t *testing.T) {
	t.Parallel()
	const (
		pod    = "- apiVersion: v1\n  kind: Pod\n"
		config = "functionConfig:\n  apiVersion: v1\n  kind: ConfigMap\n  metadata:\n    name: function-input\n  data:\n    k: v\n"
	)
	tests := map[string]struct{ input, want, wantErr string }{
		"replaces the config": {input: header + "items:\n" + pod + "functionConfig: {a: b}\n", want: "items:\n" + pod},
		"wraps a stream": {
			input: "apiVersion: v1\nkind: Pod\n---\n---\napiVersion: v1\nkind: Pod # why\n",
			want:  "items:\n" + pod + "- apiVersion: v1\n  kind: Pod # why\n",
		},
		"unwraps a List": {input: "apiVersion: v1\nkind: List\nitems:\n" + pod, want: "items:\n" + pod},
		"expands merge keys": {
			input: header + "items:\n" + pod + "  a: &a {p: 1, q: 2}\n  b: {<<: *a, q: 3}\n",
			want:  "items:\n" + pod + "  a: {p: 1, q: 2}\n  b: {p: 1, q: 3}\n",
		},
		"BOM and CRLF": {
			input: "\ufeffapiVersion: v1\r\n# one\r\n# two\r\nkind: Pod\r\n",
			want:  "items:\n- apiVersion: v1\n  # one\n  # two\n  kind: Pod\n",
		},
		"repeated JSON key": {input: "{\n\"a\": [\n],\n\"a\": 1}", wantErr: `line 4: key "a" appears twice`},
		"no input":          {want: "items: []\n"},
		"two lists":         {input: header + "---\n" + header, wantErr: "among other documents"},
		"invalid items":     {input: header + "items: 1\n", wantErr: "line 3: items is"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node, err := krm.ConfigFromArgs([]string{"k=v"})
			if err != nil {
				t.Fatal(err)
			}
			got, err := krm.SetConfig([]byte(tt.input), node)
			if tt.wantErr != "" {
				wantError(t, err, tt.wantErr)
			} else if diff := cmp.Diff(header+tt.want+config, string(got)); diff != "" {
				t.Errorf("error %v, output (-want +got):\n%s", err, diff)
			}
		})
	}
}

func TestParseListRejects(t *testing.T) {
	t.Parallel()
	for input, want := range map[string]string{
		aliasBomb():                "too much data",
		"a: &a {b: [*a]}":          "line 3: values are nested too deeply",
		"a: &a {<<: *a}":           "line 3: values are nested too deeply",
		"<<: {items: 3}":           "line 3: items is the text",
		"a: &a [b]\nitems: *a":     "line 3: items[0] is the text",
		"items:\n- a: 1\n  a: 2\n": `line 5: key "a" appears twice`,
	} {
		_, err := krm.ParseList([]byte(header + input))
		wantError(t, err, want)
	}
}

func TestParseListReadsJSONFromWindows(t *testing.T) {
	t.Parallel()
	list, err := krm.ParseList([]byte("\ufeff" + `{"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": [{"a": "\ud83d\ude00"}]}`))
	if err != nil || krm.Value(list.Items[0], "a") != "\U0001F600" {
		t.Errorf("got %v, %v", list, err)
	}
}
