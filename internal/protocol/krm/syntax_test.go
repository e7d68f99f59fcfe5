package krm

import (
	"errors"
	"strings"
	"testing"
)

func TestEachParserErrorHasItsFix(t *testing.T) {
	t.Parallel()
	provokedBy := map[string]string{
		"tab character":                   "a: b\n\tc: d\n",
		"cannot start any token":          "a: @b\n",
		"mapping values are not allowed":  "a: b: c\n",
		"unexpected end of stream":        "a: 'b\n",
		"expected ',' or":                 "a: [b\n",
		"expected ':'":                    "a: b\nc\nd: e\n",
		"unknown anchor":                  "a: *b\n",
		"alphabetic or numeric character": "a: *.yaml\n",
		"<document start>":                "[]\n- a\n",
		"escape":                          `a: "C:\dir"`,
		"UTF-":                            "a: caf\xe9 au lait\n",
		"control characters":              "a: \x1b[0m\n",
	}
	for _, row := range parserErrors {
		_, err := Parse([]byte(provokedBy[row.text]))
		syntax, ok := errors.AsType[*SyntaxError](err)
		if !ok || !strings.Contains(syntax.Cause, row.text) || syntax.Fix != row.fix {
			t.Errorf("%q gave the error %v; want %q, with the fix %q", provokedBy[row.text], err, row.text, row.fix)
		}
	}
}

func TestOnlyADuplicateKeyIsMarkedAsOne(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]bool{"a: 1\na: 2\n": true, "{{ a }}: 1\n": false} {
		_, err := parseStream([]byte(text))
		if syntax, ok := errors.AsType[*SyntaxError](err); !ok || syntax.IsDuplicateKey != want {
			t.Errorf("%q gave the error %#v; want a SyntaxError whose IsDuplicateKey is %t", text, err, want)
		}
	}
}
