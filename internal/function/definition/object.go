package definition

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// Annotations of a function that stands for a foreign object.
const (
	// originAnnotation holds the object's KIND/NAME.
	originAnnotation = "fnfleet.dev/origin"
	// subjectAnnotation holds what the object is about, such as "image set-labels".
	subjectAnnotation = "fnfleet.dev/subject"
)

// Foreign is a pointer to a struct that holds another project's object. It is a [Translator], a
// [Converter] or an [Auxiliary].
type Foreign interface{ GetName() string }

// Translator is a foreign object that may stand for several functions. Each records the object's kind and name, so that
// they can be replaced and deleted together.
type Translator interface {
	Foreign
	// Translate returns what the object is about, and the functions that it stands for. Two objects about the same
	// thing must have a function's name in common, so that they conflict. An error should come from [Errorf].
	Translate() (subject string, functions []*v1alpha1.Function, err error)
}

// Formats holds a constructor for each foreign kind that definitions may contain.
type Formats map[metav1.TypeMeta]func() Foreign

// Object is one definition.
type Object struct {
	Kind, Name string
	// Value is the object as it was read or, for a [Converter], its function. It encodes as JSON if there are Functions.
	Value any
	// Functions are valid, with defaults filled in. An [Auxiliary] has none.
	Functions []*v1alpha1.Function
	// Notes name what is not honoured, each on one line with its place, and with what to do instead.
	Notes []string
}

// document is an object, and where it was written.
type document struct {
	Object
	decoder
	file string
	used bool // by a conversion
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
		return problem.Errorf(problem.FailedPrecondition, "%s is also configured %s", subject, where).WithFix("merge the two, or remove one")
	}
	return problem.Errorf(problem.FailedPrecondition, "function %q is also defined %s", f.Name, where).WithFix("rename or remove one")
}

// Translate returns the functions of a [Translator], valid and with defaults filled in.
func Translate(kind string, object Foreign) ([]*v1alpha1.Function, error) {
	if err := validateName(object.GetName()); err != nil {
		return nil, err
	}
	translator, ok := object.(Translator)
	if !ok {
		return nil, problem.Errorf(problem.Unknown, "a %s cannot be translated alone", kind).WithFix("read it from a file")
	}
	subject, functions, err := translator.Translate()
	for _, f := range functions {
		f.Annotations = map[string]string{originAnnotation: kind + "/" + object.GetName(), subjectAnnotation: subject}
		f.Default()
		if invalid := Validate(f); invalid != nil {
			// The field's path is the function's and not the object's, so it must not be used to find a line.
			return nil, problem.Errorf(problem.InvalidArgument, "it makes the function %s, whose %s", f.Name, invalid.Error())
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

func (formats Formats) decode(root *yaml.Node) (d *document, err error) {
	meta := metav1.TypeMeta{APIVersion: krm.Value(root, "apiVersion"), Kind: krm.Value(root, "kind")}
	d = &document{Object: Object{Kind: meta.Kind}, decoder: decoder{lines: map[string]int{"": root.Line}}}
	switch {
	case meta == metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.FunctionKind}:
		f := new(v1alpha1.Function)
		if err = d.decode(root, reflect.ValueOf(f).Elem(), ""); err == nil {
			f.Default()
			err = Validate(f)
		}
		d.Name, d.Value, d.Functions = f.Name, f, []*v1alpha1.Function{f}
	case formats[meta] != nil:
		foreign := formats[meta]()
		_, d.anyCase = foreign.(interface{ anyCase() })
		if err = d.decode(root, reflect.ValueOf(foreign).Elem(), ""); err == nil {
			switch foreign.(type) {
			case Translator:
				d.Functions, err = Translate(meta.Kind, foreign)
			case *Unsupported: // its name is not checked, because nothing refers to it
			case metav1.Object:
				err = validateName(foreign.GetName())
			}
		}
		d.Name, d.Value = foreign.GetName(), foreign
	default:
		return nil, formats.unknownKind(root, meta)
	}

	if at, ok := errors.AsType[*FieldError](err); ok {
		return nil, d.locate(at.Path, err)
	}
	if err != nil {
		return nil, d.locate("metadata.name", err)
	}
	return d, nil
}

// unknownKind returns the error for an object of no known kind. It lists the kinds that define functions, and the
// auxiliary kinds that have the object's apiVersion.
func (formats Formats) unknownKind(root *yaml.Node, meta metav1.TypeMeta) error {
	wrong, kinds := "apiVersion", map[string][]string{}
	for other, empty := range formats {
		related := meta.APIVersion == other.APIVersion && meta.APIVersion != ""
		if _, auxiliary := empty().(Auxiliary); related || !auxiliary {
			kinds[other.APIVersion] = append(kinds[other.APIVersion], other.Kind)
		}
		if related {
			wrong = "kind"
		}
	}
	if meta.APIVersion == v1alpha1.APIVersion {
		wrong = "kind"
	}
	var others strings.Builder
	for _, version := range slices.Sorted(maps.Keys(kinds)) {
		form := ", or is a %s of %s"
		if len(kinds[version]) > 1 {
			form = ", or is one of the kinds %s of %s"
		}
		slices.Sort(kinds[version])
		fmt.Fprintf(&others, form, strings.Join(kinds[version], ", "), version)
	}
	if meta.APIVersion == "v1" && (meta.Kind == "Secret" || meta.Kind == "ConfigMap") {
		others.Reset()
		others.WriteString("; move this one to a file of its own, and apply that with kubectl in the pods' namespace")
	}
	at := place("", cmp.Or(krm.Get(root, wrong), root).Line)
	return problem.Errorf(problem.InvalidArgument, "%sfound apiVersion %q and kind %q", at, meta.APIVersion, meta.Kind).
		WithFix(`a definition starts with "apiVersion: %s" and "kind: %s"%s`, v1alpha1.APIVersion, v1alpha1.FunctionKind, others.String())
}
