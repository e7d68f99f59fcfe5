// Package pipeline says what passes between the steps of a pipeline: how an input is split for a fan-out, how its outputs
// are gathered, and which media type an HTTP step is told. It runs nothing: dispatchers move a pipeline's job on.
package pipeline

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// MaxWidth bounds the elements of a fan-out.
const MaxWidth = 100_000

// JSON is the media type of an element, and of gathered outputs.
const JSON = "application/json"

// Bytes is the media type of data that is no text, or is too large to look at.
const Bytes = "application/octet-stream"

// Inputs returns the input of each job of a step. An error quotes nothing of the input.
func Inputs(step v1alpha1.Step, input []byte) ([][]byte, error) {
	if !step.Each {
		return [][]byte{input}, nil
	}
	notAnArray := func(format string, args ...any) error {
		return problem.Errorf(problem.InvalidArgument, "it has each, and its input is not a JSON array: %s", fmt.Sprintf(format, args...)).
			WithFix(`give it one such as [1, "two", {"n": 3}], or remove each`)
	}
	input, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), input) // a caller's file may have a byte-order mark
	if !json.Valid(input) {
		syntax, _ := errors.AsType[*json.SyntaxError](json.Unmarshal(input, &struct{}{}))
		return nil, notAnArray("it stops being JSON at byte %d of %d", syntax.Offset, len(input))
	}
	decoder := json.NewDecoder(bytes.NewReader(input))
	if first, _ := decoder.Token(); first != json.Delim('[') {
		return nil, notAnArray("it is another JSON value")
	}
	var elements [][]byte
	for decoder.More() {
		if len(elements) == MaxWidth {
			return nil, problem.Errorf(problem.InvalidArgument, "its input has more than %d elements", MaxWidth).WithFix("make each element a batch of several")
		}
		var element json.RawMessage
		if err := decoder.Decode(&element); err != nil {
			return nil, notAnArray("it is nested too deeply")
		}
		elements = append(elements, element)
	}
	return elements, nil
}

// Gather returns an array of outputs, by their index. One that is JSON stays as it is, and other text becomes a string.
func Gather(outputs map[int][]byte, limit int64) ([]byte, error) {
	array := bytes.NewBufferString("[")
	texts := json.NewEncoder(array)
	texts.SetEscapeHTML(false)
	for i := range len(outputs) {
		if i > 0 {
			array.WriteByte(',')
		}
		switch output := outputs[i]; {
		case !utf8.Valid(output):
			return nil, problem.Errorf(problem.InvalidArgument, "the output for the element at index %d is not text, and so cannot be put into a JSON array", i).
				WithFix("have the function encode it, as with base64")
		case json.Valid(output):
			array.Write(bytes.TrimSpace(output))
		default:
			_ = texts.Encode(string(output)) // a string always encodes
			array.Truncate(array.Len() - len("\n"))
		}
		if int64(array.Len()) >= limit {
			return nil, TooLarge(limit)
		}
	}
	return append(array.Bytes(), ']'), nil
}

// TooLarge is the error of outputs that are over the limit together.
func TooLarge(limit int64) error {
	return problem.Errorf(problem.InvalidArgument, "its outputs are together over the limit of %d bytes", limit).WithFix("have each job print less, or raise --max-payload or --max-message")
}

// maxContentType bounds a media type that is passed on.
const maxContentType = 256

// TypeOf returns the media type that headers name, or "".
func TypeOf(headers []*fnfleetv1.HTTPHeader) string {
	for _, header := range headers {
		if value := string(header.GetValue()); strings.EqualFold(header.GetName(), "Content-Type") && len(value) <= maxContentType && httpguts.ValidHeaderFieldValue(value) {
			return value
		}
	}
	return ""
}

// ContentType returns the media type that is known for data or, as a program names none, the one that fits it.
func ContentType(known string, data []byte) string {
	switch {
	case known != "":
		return known
	case json.Valid(data):
		return JSON
	case utf8.Valid(data):
		return "text/plain; charset=utf-8"
	}
	return Bytes
}
