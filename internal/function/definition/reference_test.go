package definition

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// described is a field as the CRD has it, with its comment in api/v1alpha1.
type described struct {
	Description      string
	Enum, Required   []string
	Minimum, Maximum *int
	Properties       map[string]described
	Items            *described
}

var typeNames = map[string]string{"Duration": "duration", "Quantity": "size", "int32": "integer", "int64": "integer", "bool": "boolean", "ResourceList": "map"}

// kindOf names a type, and returns what its own fields are those of, if they are the fleet's.
func kindOf(of reflect.Type) (name string, inner reflect.Type) {
	switch own := of.PkgPath() == reflect.TypeFor[v1alpha1.Function]().PkgPath(); {
	case of.Kind() == reflect.Pointer:
		return kindOf(of.Elem())
	case of.Kind() == reflect.Slice:
		name, inner = kindOf(of.Elem())
		return "list of " + name, inner
	case typeNames[of.Name()] != "":
		return typeNames[of.Name()], nil
	case of.Kind() != reflect.Struct:
		return of.Kind().String(), nil
	case own:
		return "object", of
	}
	return "Kubernetes " + of.Name(), nil
}

func rowsOf(t *testing.T, prefix string, of reflect.Type, schema described) (rows string) {
	t.Helper()
	for field := range of.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" {
			rows += rowsOf(t, prefix, field.Type, schema)
			continue
		}
		d := schema.Properties[name]
		kind, inner := kindOf(field.Type)
		switch {
		case d.Description == "":
			t.Errorf("%s%s has no comment", prefix, name)
		case d.Enum != nil:
			kind = "`" + strings.Join(d.Enum, "`, `") + "`"
		case d.Minimum != nil && d.Maximum != nil:
			kind = fmt.Sprintf("%d to %d", *d.Minimum, *d.Maximum)
		}
		if slices.Contains(schema.Required, name) {
			kind += ", required"
		}
		meaning := testkit.Markdown(d.Description)
		if rest, named := strings.CutPrefix(meaning, field.Name+" "); named {
			rest = strings.TrimPrefix(rest, "is ")
			meaning = strings.ToUpper(rest[:1]) + rest[1:]
		}
		rows += fmt.Sprintf("| `%s` | %s | %s |\n", prefix+name, kind, meaning)
		if inner != nil && d.Items != nil {
			rows += rowsOf(t, prefix+name+"[].", inner, *d.Items)
		} else if inner != nil {
			rows += rowsOf(t, prefix+name+".", inner, d)
		}
	}
	return rows
}

func TestTheReferenceIsCurrent(t *testing.T) {
	var crd struct {
		Spec struct {
			Versions []struct {
				Schema struct{ OpenAPIV3Schema described }
			}
		}
	}
	testkit.Check(t, yaml.Unmarshal(testkit.Must(os.ReadFile("../../../manifests/crds/fnfleet.dev_functions.yaml")), &crd))
	parts := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties

	const heading = "| Field | Type | Meaning |\n|---|---|---|\n"
	testkit.Generated(t, "../../../docs/reference/function.md",
		"# The Function resource\n\nIts `apiVersion` is `"+v1alpha1.APIVersion+"`. [Functions](../functions.md) is the guide. A duration has its unit, as in `90s`, and a size is such as `32Mi`.\n"+
			"\n## spec\n\n"+heading+rowsOf(t, "", reflect.TypeFor[v1alpha1.FunctionSpec](), parts["spec"])+
			"\n## status\n\nOnly a resource in a cluster has one.\n\n"+heading+rowsOf(t, "", reflect.TypeFor[v1alpha1.FunctionStatus](), parts["status"]))
}
