// Package definitiontest checks what a foreign format makes of some YAML, for the tests of the packages under
// internal/convert. It knows no format itself, and runs no function.
package definitiontest

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// Result is what was read.
type Result struct {
	Functions []*v1alpha1.Function
	Notes     []string
}

// Read reads files that are valid. It checks that each function reads back the same, both as "fnfleet convert"
// prints it and as "fnfleet apply" sends it.
func Read(t *testing.T, formats definition.Formats, files ...definition.File) Result {
	t.Helper()
	objects, err := formats.ParseFiles(files)
	testkit.Check(t, err)
	r := Result{Functions: definition.FunctionsOf(objects)}
	for _, object := range objects {
		r.Notes = append(r.Notes, object.Notes...)
		if len(object.Functions) == 0 {
			continue
		}
		for _, text := range [][]byte{testkit.Must(definition.Encode(object.Functions[0])), testkit.Must(json.Marshal(object.Value))} {
			again, err := definition.Parse(text)
			testkit.Check(t, err)
			if diff := cmp.Diff(object.Functions, again, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("%s reads back as another function (-want +got):\n%s", text, diff)
			}
		}
	}
	return r
}

// WantFields compares the fields that some YAML names with those of a function's spec, where null is for absent.
func WantFields(t *testing.T, f *v1alpha1.Function, fields string) {
	t.Helper()
	var want, got map[string]any
	testkit.Check(t, yaml.Unmarshal([]byte("{"+fields+"}"), &want))
	testkit.Check(t, json.Unmarshal(testkit.Must(json.Marshal(f.Spec)), &got))
	for name := range want {
		if diff := cmp.Diff(want[name], got[name]); diff != "" {
			t.Errorf("spec.%s (-want +got):\n%s", name, diff)
		}
	}
}

// WantNotes checks that there is one note for each fragment, in order.
func (r Result) WantNotes(t *testing.T, fragments ...string) {
	t.Helper()
	if len(r.Notes) != len(fragments) {
		t.Fatalf("got the notes %q, want those with %q", r.Notes, fragments)
	}
	for i, note := range r.Notes {
		wantExplained(t, note, fragments[i])
	}
}

// WantError checks that files are refused with an error that has the fragment.
func WantError(t *testing.T, formats definition.Formats, fragment string, files ...definition.File) {
	t.Helper()
	_, err := formats.ParseFiles(files)
	if err == nil {
		t.Fatalf("got no error, want one with %q", fragment)
	}
	wantExplained(t, err.Error(), fragment)
}

func wantExplained(t *testing.T, got, fragment string) {
	t.Helper()
	if !strings.Contains(got, fragment) || !strings.Contains(got, ": line ") || !strings.Contains(got, "; ") || strings.Contains(got, "\n") {
		t.Errorf("got %q, want one line with a place, a fix and %q", got, fragment)
	}
}
