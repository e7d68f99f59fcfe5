package krm

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// usualList has each form that the scan knows.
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

// checkOutline requires that the parser agrees with whatever the scan accepts.
func checkOutline(t *testing.T, text string) (scanned bool) {
	t.Helper()
	rest, ok := outline([]byte(text))
	if !ok {
		return false
	}
	quick, err := parseList(rest)
	if err != nil {
		return false
	}
	whole, err := parseList([]byte(text))
	if err != nil {
		t.Fatalf("the scan accepts %q, and the parser says: %v", text, err)
	}
	if got, want := resultsOf(quick), resultsOf(whole); !slices.Equal(got, want) {
		t.Fatalf("the scan finds %v in %q, want %v", got, text, want)
	}
	return true
}

func TestOutlineLeavesOutItemsAndConfig(t *testing.T) {
	t.Parallel()
	rest, _ := outline([]byte(usualList))
	_, results, _ := strings.Cut(usualList, "results:")
	want := "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nresults:" + results
	if string(rest) != want || !checkOutline(t, usualList) {
		t.Errorf("got\n%s\nwant\n%s", rest, want)
	}
}

func TestOutlineAgreesWithTheParser(t *testing.T) {
	t.Parallel()
	pieces := strings.Split("| |  |\n|\n |\n  |\n    |\t|\r|-|- |:|: |#| #|'|\"|\\|[|]|{|}|, |&a |*a|!|? |%|>|---|...|a|a: b|items:|\u2028|\u0085|\ufeff|\xff", "|")
	pieces = append(pieces, "|", "|\n")
	random, scanned := rand.New(rand.NewPCG(1, 1)), 0
	const tries = 20_000
	for range tries {
		text := usualList
		for range 1 + random.IntN(3) {
			at := random.IntN(len(text) - 3)
			text = text[:at] + pieces[random.IntN(len(pieces))] + text[at+random.IntN(4):]
		}
		if checkOutline(t, text) {
			scanned++
		}
	}
	if scanned < tries/20 {
		t.Errorf("the scan accepted only %d of %d texts, so this proves little", scanned, tries)
	}
}

func FuzzOutline(f *testing.F) {
	f.Add(usualList)
	f.Add("apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems:\n- a: [b]\n  c: |\n    d\n")
	f.Fuzz(func(t *testing.T, text string) { checkOutline(t, text) })
}
