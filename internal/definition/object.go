package definition

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/krm"
)

// Annotations of a function that stands for a foreign object.
const (
	// originAnnotation holds the object's KIND/NAME.
	originAnnotation = "fnfleet.dev/origin"
	// subjectAnnotation holds what the object is about, such as "image set-labels".
	subjectAnnotation = "fnfleet.dev/subject"
)

// Foreign is a pointer to a struct that holds an object of another project's.
type Foreign interface {
	GetName() string
	// Translate returns what the object is about, and the functions that it stands for. Two objects
	// about the same thing must share the name of one. An error should come from [Faultf].
	Translate() (subject string, functions []*v1alpha1.Function, err error)
}

// Formats makes an empty object of each kind that may stand beside Functions.
type Formats map[metav1.TypeMeta]func() Foreign

// Object is one definition.
type Object struct {
	Kind, Name string
	// Value is the object as it was read, and encodes as JSON.
	Value any
	// Functions are valid, with defaults filled in.
	Functions []*v1alpha1.Function
	// Notes name what is not honoured, each on one line, with what to do instead.
	Notes []string
	line  int // of its name
}

// FunctionsOf returns the functions of all objects.
func FunctionsOf(objects []Object) []*v1alpha1.Function {
	var functions []*v1alpha1.Function
	for _, object := range objects {
		functions = append(functions, object.Functions...)
	}
	return functions
}

// OriginOf returns the KIND/NAME of the foreign object that f stands for, or "".
func OriginOf(f *v1alpha1.Function) string { return f.Annotations[originAnnotation] }

// Conflict explains that the name of f is taken. where begins with "in" or "by".
func Conflict(f *v1alpha1.Function, where string) error {
	if subject := f.Annotations[subjectAnnotation]; subject != "" {
		return fmt.Errorf("%s is also configured %s; merge the two, or remove one", subject, where)
	}
	return fmt.Errorf("function %q is also defined %s; rename or remove one", f.Name, where)
}

// Translate returns the functions of a foreign object, valid and with defaults filled in.
func Translate(kind string, object Foreign) ([]*v1alpha1.Function, error) {
	if err := validateName(object.GetName()); err != nil {
		return nil, err
	}
	subject, functions, err := object.Translate()
	for _, f := range functions {
		f.Annotations = map[string]string{originAnnotation: kind + "/" + object.GetName(), subjectAnnotation: subject}
		f.Default()
		if invalid := Validate(f); invalid != nil {
			return nil, fmt.Errorf("it makes the function %s, whose %s", f.Name, invalid.Error())
		}
	}
	return functions, err
}

// Amend sets the fields of a spec that some YAML has, and leaves the others.
func Amend(spec *v1alpha1.FunctionSpec, text string) error {
	return eachDocument([]byte(text), func(root *yaml.Node) error {
		return decoder{lines: map[string]int{}}.decode(root, reflect.ValueOf(spec).Elem(), "spec")
	})
}

func (formats Formats) decode(root *yaml.Node) (o Object, err error) {
	meta := metav1.TypeMeta{APIVersion: krm.Value(root, "apiVersion"), Kind: krm.Value(root, "kind")}
	d := decoder{lines: map[string]int{"": root.Line}}
	switch {
	case meta == metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.FunctionKind}:
		f := new(v1alpha1.Function)
		if err = d.decode(root, reflect.ValueOf(f).Elem(), ""); err == nil {
			f.Default()
			err = Validate(f)
		}
		o = Object{Name: f.Name, Value: f, Functions: []*v1alpha1.Function{f}}
	case formats[meta] != nil:
		foreign := formats[meta]()
		if err = d.decode(root, reflect.ValueOf(foreign).Elem(), ""); err == nil {
			o.Functions, err = Translate(meta.Kind, foreign)
		}
		o.Name, o.Value = foreign.GetName(), foreign
	default:
		return o, formats.unknown(root, meta)
	}

	o.Kind, o.line = meta.Kind, d.line("metadata.name")
	if at, ok := errors.AsType[*fault](err); ok {
		o.line = d.line(at.path)
	}
	if err != nil {
		return o, atLine(o.line, err)
	}
	return o, nil
}

func (formats Formats) unknown(root *yaml.Node, meta metav1.TypeMeta) error {
	wrong, others := "apiVersion", []string{}
	for other := range formats {
		others = append(others, fmt.Sprintf(", or is a %s of %s", other.Kind, other.APIVersion))
		if meta.APIVersion == other.APIVersion {
			wrong = "kind"
		}
	}
	if meta.APIVersion == v1alpha1.APIVersion {
		wrong = "kind"
	}
	slices.Sort(others)
	return atLine(cmp.Or(krm.Get(root, wrong), root).Line, fmt.Errorf(
		"found apiVersion %q and kind %q; a definition starts with \"apiVersion: %s\" and \"kind: %s\"%s",
		meta.APIVersion, meta.Kind, v1alpha1.APIVersion, v1alpha1.FunctionKind, strings.Join(others, "")))
}
