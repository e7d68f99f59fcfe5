package pipeline

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
)

func TestInputs(t *testing.T) {
	for input, want := range map[string]string{
		` [1.50, "a b" ,{"n": [2]}, null, 12345678901234567890]` + "\r\n": `[1.50 "a b" {"n": [2]} null 12345678901234567890]`,
		"\xef\xbb\xbf[1]":         "[1]",
		"\xff\xfe[\x001\x00]\x00": "[1]",
		"[]":                      "[]",
		"":                        "byte 0 of 0",
		"[1] secret":              "byte 5 of 10",
		`{"secret": []}`:          "another JSON value",
		"null":                    "another JSON value",
		"[" + strings.Repeat("0,", MaxWidth) + "0]": "more than 100000",
	} {
		elements, err := Inputs(v1alpha1.Step{Each: true}, []byte(input))
		got := fmt.Sprintf("%s", elements)
		if err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret")) || err == nil && got != want {
			t.Errorf("%.40q: got %.80s and %v, want %s", input, got, err, want)
		}
	}
}

func TestGather(t *testing.T) {
	outputs := map[int][]byte{0: []byte("{\"a\": 1.0}\n"), 1: []byte("<b>\n"), 2: nil, 3: []byte("7\n"), 4: []byte("007")}
	const want = `[{"a": 1.0},"<b>\n","",7,"007"]`
	if got, err := Gather(outputs, int64(len(want))); string(got) != want || err != nil {
		t.Errorf("got %s and %v", got, err)
	}
	if _, err := Gather(outputs, int64(len(want)-1)); err == nil {
		t.Error("an array over the limit is returned")
	}
	if _, err := Gather(map[int][]byte{0: {0xff, 0xfe}}, 100); err == nil || !strings.Contains(err.Error(), "index 0") {
		t.Errorf("bytes that are no text give %v", err)
	}
}
