package starlark_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const (
	shop = `- # The shop.
  kind: Shop
  apiVersion: example.com/v1
  metadata: # identity
    name: corner # short
    labels: {z: "1", a: 'two'}
  spec:
    mode: 0644
    ratio: 1.10
    open: yes
    unset:
    80: http
    extras: {} # none yet
    # In order of arrival.
    staff:
    # The first.
    - role: cook # hot
      name: ann
    - role: waiter # quick
      name: bob
    days:
    - mon # slow
    - 'tue' # busy
    motto: |
      Eat
      well
`
	till = `- kind: Till # money
  apiVersion: example.com/v1
  metadata:
    name: front
    annotations:
      config.kubernetes.io/path: till.yaml
`
	prelude = `load("encoding/json.star", "json"); load("encoding/yaml.star", "yaml")
items = ctx.resource_list["items"]; r = items[0]; spec = r["spec"]
def copy(v):
  if type(v) == "dict": return {k: copy(x) for k, x in v.items()}
  return [copy(x) for x in v] if type(v) == "list" else v
def add(c):
  c["metadata"]["name"] = "mall"
  items.append(c)
`
)

func TestWhatIsNotChangedIsKept(t *testing.T) {
	t.Parallel()
	edit := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(shop) + till }
	mall := strings.Replace(shop, "corner", "mall", 1)
	for name, tc := range map[string]struct{ source, want string }{
		"nothing":          {"pass", shop + till},
		"rename":           {`r["metadata"]["name"] = "mall"`, mall + till},
		"reorder":          {`ctx.resource_list["items"] = reversed(items)`, till + shop},
		"delete":           {`items.pop(0)`, till},
		"shallow copy":     {`add(dict(r, metadata=dict(r["metadata"])))`, shop + till + mall},
		"deep copy":        {`add(copy(r))`, shop + till + mall},
		"copy by YAML":     {`add(yaml.loads(yaml.dumps(r)))`, shop + till + mall},
		"copy by JSON":     {`spec.pop(80); add(json.decode(json.encode(r)))`, strings.ReplaceAll(shop+till+mall, "    80: http\n", "")},
		"rewrite in place": {`items[1] = json.decode(json.encode(items[1]).replace("front", "back"))`, shop + strings.Replace(till, "front", "back", 1)},
		"quotes stay":      {`r["metadata"]["labels"].update(z="x", a="y")`, edit(`"1"`, `"x"`, "two", "y")},
		"strings stay strings": {
			`spec.update(mode="012", ratio="1.10", open="no")`,
			edit("0644", `"012"`, "1.10", `"1.10"`, "yes", `"no"`),
		},
		"fill an empty map": {`spec["extras"]["a"] = 1`, edit("{} # none yet\n", "# none yet\n      a: 1\n")},
		"new keys go last":  {`r["metadata"].update(b=1, a=2)`, edit("'two'}\n", "'two'}\n    a: 2\n    b: 1\n")},
		"insert in a list":  {`spec["days"].insert(0, "sun")`, edit("    - mon", "    - sun\n    - mon")},
		"change in a list":  {`spec["days"][1] = "wed"`, edit("tue", "wed")},
		"rebuild a list": {
			`spec["staff"] = [{"name": "bob", "role": "chef"}]`,
			edit("    # The first.\n    - role: cook # hot\n      name: ann\n", "", "waiter", "chef"),
		},
		"a new resource is sorted": {
			`items.append({"kind": "Shop", "apiVersion": "v1", "v": {"a10": 6 / 2, "a2": (None, True, 0.5, "x\ny", "é"[:1])}})`,
			shop + till + "- apiVersion: v1\n  kind: Shop\n  v:\n    a2:\n    - null\n    - true\n    - 0.5\n    - |-\n      x\n      y\n    - !!binary ww==\n    a10: 3\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got, _, err := run(withScript(shop+till, prelude+tc.source))
			if diff := cmp.Diff(tc.want, got); diff != "" || err != nil {
				t.Errorf("error %v, items (-want +got):\n%s", err, diff)
			}
		})
	}
}

// The YAML encoder writes some comments in some places wrongly, so put every
// kind of value in every kind of place and read it back.
func TestCommentsNeverChangeData(t *testing.T) {
	t.Parallel()
	const (
		item = `- kind: K
  v:
    # above
    block: # beside
      # above
      a: 1 # beside
      # below

    flow: {a: [1], b: x} # beside
    empty: [] # beside
    late:
      # above
      text
    list:
    # above
    - a: # beside
    # above
    - [1] # beside
    # above
    - | # beside
      x
      y
    # below
`
		show = "\nprint(yaml.dumps(v))"
		find = `load("encoding/yaml.star", "yaml"); v = ctx.resource_list["items"][0]["v"]` + "\n"
	)
	places := []string{
		`v["block"]`, `v["block"]["a"]`, `v["flow"]`, `v["flow"]["a"]`, `v["flow"]["b"]`, `v["empty"]`, `v["late"]`,
		`v["list"]`, `v["list"][0]`, `v["list"][0]["a"]`, `v["list"][1]`, `v["list"][1][0]`, `v["list"][2]`,
	}
	values := append([]string{"None", "{}", "[]", `""`, `"a\nb"`, `{"k": [1]}`, "[[]]"}, places...)
	check := func(source string) {
		t.Helper()
		items, want, err := run(withScript(item, find+source+show))
		_, got, errBack := run(withScript(items, find+show))
		if err != nil || errBack != nil || got != want {
			t.Errorf("%s: errors %v and %v, items:\n%s", source, err, errBack, items)
		}
	}
	for _, value := range values {
		check(fmt.Sprintf(`x = %s; v["new"] = x; hasattr(x, "clear") and x.clear()`, value))
		for _, place := range append(places, `v["new"]`, `v["flow"]["new"]`) {
			if !strings.HasPrefix(place, value) {
				check(fmt.Sprintf("%s = %s", place, value))
			}
		}
	}
}
