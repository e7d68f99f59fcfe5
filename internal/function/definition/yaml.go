package definition

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// decoder fills a Go value from YAML nodes, and remembers the line of each field. Kubernetes' YAML libraries go through
// JSON instead, which loses line numbers and changes text that looks like another type: the argument 1.10 would become
// "1.1", and no would become "false".
type decoder struct {
	lines   map[string]int
	anyCase bool
}

// AnyCase is embedded in a foreign object whose own tools take its fields in either case.
type AnyCase struct{}

func (AnyCase) anyCase() {}

// line returns the line of a field or, if it was left out, that of the nearest field around it.
func (d decoder) line(path string) int {
	for d.lines[path] == 0 && path != "" {
		path = path[:max(0, strings.LastIndex(path, "."))]
	}
	return d.lines[path]
}

// switchedOnBy has an example of each field whose presence turns a feature on.
var switchedOnBy = map[string]string{"spec.tls": "{dir: certs}", "spec.cache": "{ttl: 5m}", "spec.retry": "{max: 3}"}

var longExponent = regexp.MustCompile(`[eE][-+]?\d{3}`)

func (d decoder) decode(n *yaml.Node, v reflect.Value, path string) error {
	// The mere presence of these turns a feature on, so "tls:" with no value must not be taken as absent.
	if example := switchedOnBy[path]; example != "" && n.Kind == yaml.ScalarNode && n.Value != "null" {
		return Errorf(path, "is %s; write {} to turn it on with its defaults, or fields as in %s, or remove it", show(n), example)
	}
	// In a list of strings, such as a command, null and ~ are text.
	if krm.IsNull(n) && (v.Kind() != reflect.String || !strings.HasSuffix(path, "]")) {
		return nil
	}
	switch target := v.Addr().Interface().(type) {
	case *metav1.Duration:
		var err error
		if target.Duration, err = time.ParseDuration(n.Value); err != nil {
			return Errorf(path, "is %s; write a duration with its unit, such as 90s, 5m or, for a day, 24h", show(n))
		}
		return nil
	case *resource.Quantity:
		// A long exponent would take minutes to multiply out.
		if longExponent.MatchString(n.Value) || target.UnmarshalJSON([]byte(n.Value)) != nil {
			return Errorf(path, "is %s; write a quantity, such as 256Mi or 256M for a size, and 500m or 2 for CPU", show(n))
		}
		return nil
	case *intstr.IntOrString:
		if n.Kind != yaml.ScalarNode {
			return Errorf(path, "is %s; write a number or a name", show(n))
		}
		*target = intstr.Parse(n.Value)
		return nil
	case *Opaque:
		target.node = n
		return nil
	case *metav1.Time, *metav1.FieldsV1:
		return nil // a cluster's bookkeeping
	}

	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return d.decode(n, v.Elem(), path)
	case reflect.Struct, reflect.Map:
		return d.decodeMapping(n, v, path)
	case reflect.Slice:
		if n.Kind != yaml.SequenceNode {
			return Errorf(path, "is %s; write a list, as in [one, two]", show(n))
		}
		v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
		for i, item := range n.Content {
			itemPath := fmt.Sprintf("%s[%d]", path, i)
			d.lines[itemPath] = item.Line
			if err := d.decode(item, v.Index(i), itemPath); err != nil {
				return err
			}
		}
	case reflect.String:
		if n.Kind != yaml.ScalarNode {
			return Errorf(path, "is %s; write text, in quotes if it holds \": \" or brackets", show(n))
		}
		v.SetString(n.Value)
	case reflect.Bool:
		var value *bool
		if yaml.Unmarshal([]byte(n.Value), &value) != nil || value == nil {
			return Errorf(path, "is %s; write true or false", show(n))
		}
		v.SetBool(*value)
	default:
		digits, err := strconv.ParseInt(strings.ReplaceAll(n.Value, "_", ""), 10, v.Type().Bits())
		if errors.Is(err, strconv.ErrSyntax) {
			return Errorf(path, "is %s; write a whole number, with no unit or %% sign", show(n))
		} else if err != nil {
			return Errorf(path, "is %s; write a whole number of at most nine digits", show(n))
		}
		v.SetInt(digits)
	}
	return nil
}

func (d decoder) decodeMapping(n *yaml.Node, v reflect.Value, path string) error {
	if !krm.IsMapping(n) {
		return Errorf(path, "is %s; write fields as \"name: value\"", show(n))
	}
	var fields map[string]reflect.Value
	if v.Kind() == reflect.Map {
		v.Set(reflect.MakeMap(v.Type()))
	} else {
		fields = fieldsOf(v)
	}
	for pair := range slices.Chunk(n.Content, 2) {
		name := pair[0].Value
		if d.anyCase {
			name = spelling(name, fields)
		}
		// The key is escaped, so that a line break in it cannot split the message.
		fieldPath := strings.TrimPrefix(path+"."+strings.Trim(strconv.Quote(name), `"`), ".")
		d.lines[fieldPath] = pair[0].Line
		if name != pair[0].Value && krm.Get(n, name) != nil {
			return Errorf(fieldPath, "is also written as %s; remove one", pair[0].Value)
		}

		if fieldPath == "status" {
			continue // a cluster's bookkeeping
		}
		field, known := fields[name]
		if v.Kind() == reflect.Map {
			field = reflect.New(v.Type().Elem()).Elem()
		} else if !known {
			return Errorf(fieldPath, "is an unknown field; the fields there are %s", strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		if err := d.decode(pair[1], field, fieldPath); err != nil {
			return err
		}
		if v.Kind() == reflect.Map {
			v.SetMapIndex(reflect.ValueOf(name).Convert(v.Type().Key()), field)
		}
	}
	return nil
}

// spelling returns the field's name that equals name if case is ignored, or else name.
func spelling(name string, fields map[string]reflect.Value) string {
	for field := range fields {
		if strings.EqualFold(field, name) {
			return field
		}
	}
	return name
}

// fieldsOf returns a struct's fields under their JSON names.
func fieldsOf(v reflect.Value) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for field, value := range v.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[name] = value
		} else if field.Anonymous {
			maps.Copy(fields, fieldsOf(value))
		}
	}
	return fields
}

func show(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "a mapping"
	case yaml.SequenceNode:
		return "a list"
	default:
		return strconv.Quote(n.Value)
	}
}

// Encode returns YAML that reads back as f, whose defaults are filled in. It omits each field that has its default value.
func Encode(f *v1alpha1.Function) ([]byte, error) {
	short := f.DeepCopy()
	parts := []any{&short.Spec, &short.Spec.Pods}
	if code := short.Spec.Source; code != nil && code.Git != nil {
		parts = append(parts, code.Git)
	}
	for _, part := range parts {
		for _, field := range reflect.ValueOf(part).Elem().Fields() {
			value := reflect.ValueOf(field.Interface())
			field.SetZero()
			restored := short.DeepCopy()
			if restored.Default(); !equality.Semantic.DeepEqual(restored, f) {
				field.Set(value)
			}
		}
	}
	// Going through JSON gives the fields their API names, and keeps their order.
	data, err := json.Marshal(short)
	if err != nil {
		return nil, err
	}
	documents, err := krm.Parse(data)
	if err != nil {
		return nil, err
	}
	root := documents[0].Content[0]
	head := krm.Mapping(krm.String("apiVersion"), krm.Get(root, "apiVersion"))
	krm.Delete(root, "apiVersion")
	head.Content = append(head.Content, root.Content...)
	return yaml.Marshal(head)
}
