package krm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// usualList has the forms that encoders write.
const usualList = `# above
apiVersion: config.kubernetes.io/v1
kind: ResourceList
items:
# first
- apiVersion: apps/v1 # beside
  metadata:
    name: 'it''s'
    "quoted key": "a\n\"b\" # c"
    empty:
    url: http://host:80/a#b

  spec:
    args:
    - --port=80
    - -1
    - café
    containers:
      - name: web
        ports: [80, "443", {name: a.b/c, more: []}]
      -   name: wide
          env: {}
    script: |-
      #!/bin/sh
      	tab: [

        deeper
    # after
    folded: >
      words
- # behind the dash
  kind: Second
functionConfig: {kind: ConfigMap, data: {team: payments}}
results:
- message: |+
    kept

  severity: info
`

// unusualList has the other forms of YAML.
const unusualList = `%YAML 1.1
--- !!map
? apiVersion
: config.kubernetes.io/v1
"kind": !<tag:yaml.org,2002:str> ResourceList
items: &all
- &first
  &key plain: a value
    that wraps

    twice
  quoted: "one \
    \x41\u00e9 two"
  single: 'a
   b'
  margin: |2-
      deep
    shallow
  nested:
  - - a
    - - b
  - ? k
    : - v
- *first
- {<<: *first, *key : [a: b, ? c, "d":e, !!null , &x x, *x,
    wrapped
    text, # comment
   ], alone}
results:
  - &r {message: m, severity: warning}
  - <<: [*r]
    file: {path: f}
...
---
`

const jsonList = "{\n\t\"apiVersion\": \"config.kubernetes.io\\/v1\",\r\n\t\"kind\"\n:\"ResourceList\", \"items\": [{\"a\":[-1.5e3,true,null,{},[]],\"b\":1}],\n" +
	`"results":[{"message":"\ud83d\ude00 \"q\" 'é'"}]}` + "\n\t"

// spell writes out the structure and the values under a span.
func (o *outline) spell(s span, depth int) string {
	if !s.isMapping() && !s.isSequence() {
		return fmt.Sprintf("%q", o.value(s))
	}
	var parts []string
	for key, value := range o.entries(s) {
		if depth > 0 && s.isMapping() {
			parts = append(parts, o.spell(key, depth-1))
		}
		if depth > 0 {
			parts = append(parts, o.spell(value, depth-1))
		}
	}
	return fmt.Sprint(s.isMapping(), parts)
}

// spell writes out the same for a node.
func spell(n *yaml.Node, depth int) string {
	if n = resolve(n); n.Kind == yaml.ScalarNode {
		return fmt.Sprintf("%q", Value(n))
	}
	var parts []string
	for _, child := range n.Content {
		if depth > 0 {
			parts = append(parts, spell(child, depth-1))
		}
	}
	return fmt.Sprint(IsMapping(n), parts)
}

// compare requires that the parser reads the same as the scan in whatever that accepts.
func compare(t *testing.T, text string) (scanned, parsed bool) {
	t.Helper()
	data := []byte(text)
	docs, err := Parse(data)
	s := scanner{outline: &outline{text: data, isJSON: json.Valid(data), rescanBudget: 1 << 30}, errorAt: -1}
	if !s.isJSON && forbiddenCharacter(data) >= 0 {
		return false, err == nil
	}
	count, root := s.documents()
	switch {
	case s.errorAt >= 0:
		return false, err == nil
	case bytes.Contains(data, []byte("\uFEFF")): // the parser skips one in places, depending on its buffer
	case err != nil:
		t.Fatalf("the scan accepts %q, and the parser says: %v", text, err)
	case count != len(docs):
		t.Fatalf("the scan finds %d documents in %q, want %d", count, text, len(docs))
	case count > 0 && utf8.Valid(data):
		if got, want := s.spell(root, 6), spell(docs[count-1].Content[0], 6); got != want {
			t.Fatalf("in %q the scan finds\n%s\nwant\n%s", text, got, want)
		}
	}
	return true, true
}

func TestTheScanKnowsEveryForm(t *testing.T) {
	t.Parallel()
	for _, list := range []string{usualList, unusualList, jsonList, strings.ReplaceAll(usualList, "\n", "\r\n")} {
		_, err := scanList([]byte(list))
		if scanned, _ := compare(t, list); !scanned || err != nil {
			t.Errorf("%v in\n%s", err, list)
		}
	}
}

func TestTheScanAgreesWithTheParser(t *testing.T) {
	t.Parallel()
	pieces := strings.Split("| |  |\n|\n |\n  |\n    |\t|\r|-|- |:|: |#| #|'|\"|\\|[|]|{|}|, |&a |*a|!|? |%|>|---|...|a|a: b|items:|\u2028|\u0085|\xff", "|")
	pieces = append(pieces, "|", "|\n")
	random, valid, refused := rand.New(rand.NewPCG(1, 1)), 0, 0
	const tries = 3_000
	for i := range tries {
		text := []string{usualList, unusualList, jsonList}[i%3]
		for range 1 + random.IntN(3) {
			at := random.IntN(len(text) - 3)
			text = text[:at] + pieces[random.IntN(len(pieces))] + text[at+random.IntN(4):]
		}
		if scanned, parsed := compare(t, text); parsed {
			if valid++; !scanned {
				refused++
			}
		}
	}
	if valid < tries/10 || refused > valid/100 {
		t.Errorf("%d of %d texts are valid, and the scan refuses %d of those", valid, tries, refused)
	}
}

func FuzzScan(f *testing.F) {
	for _, seed := range []string{usualList, unusualList, jsonList, "a: [b]\nc: |\n  d\n", "- &a {b: *a}\n- ? 'c'\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) { compare(t, text) })
}
