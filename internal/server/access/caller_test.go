package access

import "testing"

func TestPatterns(t *testing.T) {
	for _, tc := range []struct {
		pattern, name string
		want          bool
	}{
		{"shout", "shout", true},
		{"shout", "shouting", false},
		{"team-*", "team-a", true},
		{"team-*", "my-team-a", false},
		{"ghcr.io/acme/*", "ghcr.io/acme/tools/fn:v1", true},
		{"ghcr.io/acme/*", "ghcr.io/acme-evil/fn", false},
		{"a*b*c", "abc", true},
		{"a*b*c", "ac", false},
		{"ab*ba", "aba", false},
		{"a.c", "abc", false},
	} {
		if got := (Caller{Functions: []string{tc.pattern}}).MayUse(tc.name); got != tc.want {
			t.Errorf("%q matches %q: %t, want %t", tc.pattern, tc.name, got, tc.want)
		}
	}
	if (Caller{Functions: []string{}}).MayUse("shout") {
		t.Error("an empty list allows a function")
	}
}
