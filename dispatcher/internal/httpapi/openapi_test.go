package httpapi

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/fnfleet/fnfleet/api/openapi"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var asSets = cmp.Options{cmpopts.SortSlices(strings.Compare), cmpopts.EquateEmpty()}

func load(t *testing.T) *openapi3.T {
	t.Helper()
	document := testkit.Must(openapi3.NewLoader().LoadFromData([]byte(openapi.YAML())))
	testkit.Check(t, document.Validate(t.Context()))
	return document
}

func TestTheDocumentHasEachRouteAndItsParameters(t *testing.T) {
	served, described := map[string][]string{}, map[string][]string{}
	for path, methods := range (API{}).routes() {
		for method, r := range methods {
			served[method+" "+path] = r.parameters
		}
	}
	for path, item := range load(t).Paths.Map() {
		for method, operation := range item.Operations() {
			var parameters []string
			for _, p := range operation.Parameters {
				if p.Value.In == openapi3.ParameterInQuery {
					parameters = append(parameters, p.Value.Name)
				}
			}
			if !strings.HasPrefix(path, functionPrefix) {
				described[method+" "+path] = parameters
			}
		}
	}
	if diff := cmp.Diff(served, described, asSets); diff != "" {
		t.Errorf("routes (-served +described):\n%s", diff)
	}
}

// Each schema has the name of its type. A field is required unless the type may leave it out.
func TestTheDocumentHasEachField(t *testing.T) {
	schemas := load(t).Components.Schemas
	var compare func(reflect.Type)
	compare = func(of reflect.Type) {
		for of.Kind() == reflect.Pointer || of.Kind() == reflect.Slice {
			of = of.Elem()
		}
		if of.Kind() != reflect.Struct || of.PkgPath() == "time" {
			return
		}
		var fields, required []string
		for field := range of.Fields() {
			name, _, optional := strings.Cut(field.Tag.Get("json"), ",omit")
			if fields = append(fields, name); !optional {
				required = append(required, name)
			}
			compare(field.Type)
		}
		schema := schemas[of.Name()]
		if schema == nil {
			t.Fatalf("there is no schema %s", of.Name())
		}
		if diff := cmp.Diff([][]string{fields, required}, [][]string{slices.Collect(maps.Keys(schema.Value.Properties)), schema.Value.Required}, asSets); diff != "" {
			t.Errorf("%s: its fields, and those required (-sent +described):\n%s", of.Name(), diff)
		}
	}
	for _, body := range []any{
		view.Jobs{}, view.Bulk{}, view.Retries{}, view.Functions{}, view.Paused{}, view.Revisions{}, view.RolledBack{},
		view.Schedules{}, view.Stats{}, view.Pods{}, view.Members{}, view.Server{}, view.CallbackSecret{},
	} {
		compare(reflect.TypeOf(body))
	}
}
