package definition

import (
	"encoding/json"
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// Encode returns YAML that reads back as f, whose defaults are filled in. It leaves out what they would restore.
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
	// By way of JSON, the fields have their names and keep their order.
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
