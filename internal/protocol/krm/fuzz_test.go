package krm_test

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// values spells out what nodes mean, without their styles and comments.
func values(nodes ...*yaml.Node) string {
	var text strings.Builder
	for _, n := range nodes {
		switch {
		case krm.IsNull(n):
			text.WriteString("null ")
		case n.Kind == yaml.ScalarNode:
			fmt.Fprintf(&text, "%s%q ", n.ShortTag(), n.Value)
		default:
			fmt.Fprintf(&text, "%d[%s] ", n.Kind, values(n.Content...))
		}
	}
	return text.String()
}

func FuzzList(f *testing.F) {
	const head = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\n"
	f.Add(head + "items:\n# above\n- &a {kind: A, n: 1.10, s: 'no', e: } # beside\n- <<: *a\n  text: |+\n     a\n\n  folded: >\n    b\n    c\nfunctionConfig: *a\n")
	f.Add(head + "items: &a [*a]")
	f.Add(head + "items:\n- ?")
	f.Add(head + "items:\n- &a\n  empty:\n  deeper:\n  -\n- {in: *a}\n- {<<: *a}")
	f.Add(`{"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": [{"a": ["\ud83d\ude00", 1e3, null, "true", " b\n"]}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		list, err := krm.ParseList([]byte(text))
		if err != nil {
			if strings.Contains(err.Error(), "\n") {
				t.Fatalf("got error %q, want one line", err)
			}
			return
		}
		want := values(append(list.Items, list.Config)...)
		encoded, err := list.Encode()
		if err != nil {
			return
		}
		again, err := krm.ParseList(encoded)
		if err != nil {
			t.Fatalf("%v in\n%s", err, encoded)
		}
		if got := values(append(again.Items, again.Config)...); got != want {
			t.Fatalf("%s\nreads back as\n%s\nfrom\n%s", want, got, encoded)
		}
	})
}

func FuzzArgument(f *testing.F) {
	for _, word := range []string{"a=b=c", "no=1.10", "<<= a\n", "a=\xff", "=", "~=null"} {
		f.Add(word)
	}
	f.Fuzz(func(t *testing.T, word string) {
		config, err := krm.ConfigFromArgs([]string{word})
		if err != nil {
			return
		}
		encoded := testkit.Must(krm.SetConfig(nil, config))
		list, err := krm.ParseList(encoded)
		if err != nil {
			t.Fatalf("%v in\n%s", err, encoded)
		}
		key, value, _ := strings.Cut(word, "=")
		if got, want := values(krm.Get(list.Config, "data").Content...), fmt.Sprintf("!!str%q !!str%q ", key, value); got != want {
			t.Fatalf("the function gets %s, want %s", got, want)
		}
	})
}
