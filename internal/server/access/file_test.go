package access

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

const secret = "s3cret-s3cret-s3cret"

var sample = fmt.Sprintf(`# The callers.
- name: ops
  role: administer
  token: %s
- name: shop
  role: call
  functions: &shop [shout, "ghcr.io/shop/*"]
  tokenSHA256: %x
- {name: shop, role: call, functions: *shop, certificate: "URI:spiffe://example.com/shop"}
- {name: vault, role: call, functions: [], certificate: CN=vault, token: vault-vault-vault-vault}
`, secret, hashOf("shop-shop-shop-shop"))

func TestAFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	shop := Caller{Name: "shop", Functions: []string{"shout", "ghcr.io/shop/*"}}
	want := []entry{
		{Caller{Name: "ops", Admin: true}, hashOf(secret), ""},
		{shop, hashOf("shop-shop-shop-shop"), ""},
		{shop, nil, "URI:spiffe://example.com/shop"},
		{Caller{Name: "vault", Functions: []string{}}, hashOf("vault-vault-vault-vault"), "CN=vault"},
	}
	for how, file := range map[string]string{
		"as it is":         sample,
		"on Windows":       "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"in two documents": strings.Replace(sample, "- name: shop", "---\n- name: shop", 1),
		"with a block":     strings.Replace(sample, "token: ", "token: |\n    ", 1),
	} {
		got, err := parse([]byte(file))
		if diff := cmp.Diff(want, got, cmp.AllowUnexported(entry{})); len(err) > 0 || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", how, err, diff)
		}
	}
	for _, file := range []string{"[]", "# - name: the last\n"} {
		if got, err := parse([]byte(file)); err != nil || len(got) > 0 {
			t.Errorf("%q: got %v, %v; want nobody", file, got, err)
		}
	}
}

// faults maps files, in which $ is a token, to words of their errors.
var faults = map[string]string{
	"":                                 "it is empty",
	"$":                                "line 1: the file is not a list",
	"callers:\n- name: a":              "not a list",
	"- $":                              "not a caller",
	"- {role: call, token: $}":         "no name",
	"- {name: a, token: $}":            "a has no role",
	"- {name: a, role: call}":          "a has no token",
	"- {name: $, role: call}":          "has no token",
	"- {name: a b}":                    `"name" has a wrong value`,
	"- name: a\n  role: admin":         `line 2: "role" has a wrong value; write read, call`,
	"- {name: a, function: [b]}":       `"function" is an unknown field`,
	"- {name: a, token:$}":             "unknown field",
	"- functions:\n  token: $":         "not a list",
	"- functions: shout":               "not a list",
	"- functions: [a b]":               "can match nothing",
	"- functions: [null]":              "can match nothing",
	"- functions: [*]":                 "quote values that start with *",
	"[]\nname: a":                      "remove a [] or {}",
	"- name: a\n  name: b":             "begin the next caller",
	"- token: short":                   "at least 16",
	"- token:":                         "at least 16",
	"- token: Bearer $":                "no space",
	"- token: *$":                      "unknown anchor",
	"- tokenSHA256: $":                 "64 hexadecimal",
	"- {token: $, tokenSHA256: b}":     "second token",
	"- {role: call, role: administer}": "twice",
	"- certificate: shop":              "CN=NAME",
	"- name: a\n\ttoken: $":            "indent with spaces",
	sample + "- {name: b, role: call, token: $}":                                     "line 11: b has the token or the certificate of ops",
	sample + "- {name: b, role: call, certificate: 'URI:spiffe://example.com/shop'}": "of shop",
}

func TestFaultsAreNamedAndTokensAreNot(t *testing.T) {
	for file, want := range faults {
		_, found := parse([]byte(strings.ReplaceAll(file, "$", secret)))
		if err := errors.Join(found...); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got %v, want %q and no token", file, err, want)
		}
	}
}

func TestABadEntryCostsOnlyItself(t *testing.T) {
	const (
		first = "# Callers.\n- name: first\n  role: call\n  functions: &some\n  - shout\n  certificate: CN=first\n"
		last  = "- name: last\n  role: call\n  functions: *some\n  certificate: CN=last\n"
		bad   = "- name: bad\n  role: call\n  token: " + secret + "\n"
	)
	for typo, tc := range map[string]struct{ middle, fault string }{
		"an unknown field":        {bad + "  function: [a]\n", `caller bad, line 10: "function"`},
		"an open bracket":         {bad + "  functions: [a\n", "caller bad, line 1"},
		"an open quote":           {bad + "  functions: [\"a]\n", "caller bad, line 1"},
		"a tab":                   {bad + "\tfunctions: [a]\n", "caller bad, line 10"},
		"too little indentation":  {bad + "functions: [a]\n", "caller bad, line "},
		"too much indentation":    {bad + "    functions: [a]\n", "caller bad, line "},
		"an unquoted star":        {bad + "  functions: [*-a]\n", "caller bad, "},
		"a misspelt stray field":  {bad + "functons: [a]\n", "caller bad, line "},
		"a comment in its midst":  {bad + "# name: later\n  functions: [a\n", "caller bad, line "},
		"one line commented out":  {"#" + bad, "line 7: this is part of no caller"},
		"no space after the dash": {strings.Replace(bad, "- ", "-", 1), "line 7: this is part of no caller"},
		"no dash":                 {strings.Replace(bad, "-", " ", 1), "line 7: this is part of no caller"},
		"a conflict's marker":     {"<<<<<<< HEAD\n", "line 7: this is part of no caller"},
		"a stray dash":            {bad + "- functions: [a]\n", "bad may be cut in two"},
		"an indented stray dash":  {bad + "  - functions: [a]\n", "bad may be cut in two"},
		"a dash and a bracket":    {bad + "- functions: [a\n", "bad may be cut in two"},
		"a stray dash above":      {"- functions: [a]\n" + bad, "bad may be cut in two"},
		"a lost certificate":      {bad + "- certificate: CN=bad\n", "bad may be cut in two"},
	} {
		for _, lineEnd := range []string{"\n", "\r\n"} {
			entries, faults := parse([]byte(strings.ReplaceAll(first+tc.middle+last, "\n", lineEnd)))
			want := []entry{{Caller{Name: "first", Functions: []string{"shout"}}, nil, "CN=first"}, {Caller{Name: "last", Functions: []string{"shout"}}, nil, "CN=last"}}
			if diff := cmp.Diff(want, entries, cmp.AllowUnexported(entry{})); diff != "" || !strings.Contains(fmt.Sprint(faults), tc.fault) {
				t.Errorf("%s: the faults are %v, want %q (-want +got):\n%s", typo, faults, tc.fault, diff)
			}
		}
	}
}

func TestTokenFiles(t *testing.T) {
	token := NewToken()
	for _, file := range []string{token, token + "\n", "\ufeff " + token + "\r\n\r\n", "\xff\xfe" + strings.Join(strings.Split(token+"\n", ""), "\x00") + "\x00"} {
		if got, err := ParseToken([]byte(file)); got != token {
			t.Errorf("%q: got %q, %v", file, got, err)
		}
	}
	for _, file := range []string{"", "\n", token + "\n" + token, `"` + token + `"`} {
		if _, err := ParseToken([]byte(file)); err == nil {
			t.Errorf("%q passes for a token", file)
		}
	}
}

func TestAnEntryAdmitsItsToken(t *testing.T) {
	lines := testkit.Must(Entry("007", RoleCall, []string{"*"}, secret))
	got, err := testkit.Must(Open(func() ([]byte, error) { return lines, nil })).Identify(secret, Certificate{})
	if err != nil || !cmp.Equal(got, Caller{Name: "007", Functions: []string{"*"}}) || strings.Contains(string(lines), secret) {
		t.Errorf("got %v, %v from\n%s", got, err, lines)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	for file := range faults {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		file = strings.ReplaceAll(file, "$", secret)
		callers, err := Open(func() ([]byte, error) { return []byte(file), nil })
		if said := fmt.Sprint(err, callers.Faults()); strings.Contains(said, secret) {
			t.Errorf("a fault quotes a token: %s", said)
		}
		if caller, err := callers.Identify("", Certificate{Fault: ErrNoCertificate}); err == nil {
			t.Errorf("a stranger is %v", caller)
		}
		for _, e := range callers.listed.Load().entries {
			if e.Name == "" {
				t.Error("a caller has no name, and so owns the jobs of anyone")
			}
		}
	})
}
