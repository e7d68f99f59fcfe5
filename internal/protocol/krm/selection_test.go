package krm_test

import (
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const threeResources = `{apiVersion: v1, kind: Pod, metadata: {name: a, labels: {tier: web, empty: ""}}}
---
{apiVersion: v1, kind: Service, metadata: {name: b, namespace: shop, labels: {tier: web}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: c, annotations: {owner: me}}}
`

func namesIn(list []byte) (names string) {
	for _, item := range testkit.Must(krm.ParseList(list)).Items {
		names += krm.RefOf(item).Name
	}
	return names
}

func TestSelection(t *testing.T) {
	t.Parallel()
	type selectors = []krm.Selector
	web := map[string]string{"tier": "web"}
	for _, c := range []struct {
		want           string
		match, exclude selectors
	}{
		{"abc", nil, nil},
		{"abc", selectors{{}}, selectors{{}}},
		{"ab", selectors{{APIVersion: "v1"}, {Labels: web}}, nil},
		{"b", selectors{{Labels: web, Namespace: "shop"}}, nil},
		{"a", selectors{{Labels: map[string]string{"empty": ""}}}, nil},
		{"a", selectors{{Labels: web}}, selectors{{Kind: "Service"}}},
		{"b", nil, selectors{{Name: "a"}, {Annotations: map[string]string{"owner": "me"}}}},
		{"", selectors{{Kind: "pod"}}, nil},
	} {
		selection := krm.Selection{Match: c.match, Exclude: c.exclude}
		selected, _, err := selection.Narrow([]byte(threeResources))
		if testkit.Check(t, err); namesIn(selected) != c.want || selection.IsAll() != (c.want == "abc") {
			t.Errorf("%+v selects %q, want %q", selection, namesIn(selected), c.want)
		}
	}
}

func TestMergePutsTheOthersBackInOrder(t *testing.T) {
	t.Parallel()
	selected, merge, err := krm.Selection{Exclude: []krm.Selector{{Name: "b"}}}.Narrow([]byte(threeResources))
	testkit.Check(t, err)
	list := testkit.Must(krm.ParseList(selected))
	krm.Get(list.Items[0], "metadata", "name").Value = "x"
	added := testkit.Must(krm.Parse([]byte("{apiVersion: v1, kind: Pod, metadata: {name: n}}")))[0].Content[0]
	list.Items[0], list.Items[1] = added, list.Items[0]

	merged := testkit.Must(merge(testkit.Must(list.Encode(krm.Finding{Message: "renamed"}))))
	if text := string(merged); namesIn(merged) != "xbn" || strings.Contains(text, "annotations") || !strings.Contains(text, "renamed") {
		t.Errorf("want x, b and n with no annotation, and the result, in:\n%s", merged)
	}
}
