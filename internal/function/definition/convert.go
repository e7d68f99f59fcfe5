package definition

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// Converter is a foreign object that becomes one ordinary Function. It is converted after all the files have been decoded,
// so it may refer to objects in other documents and files.
type Converter interface {
	Foreign
	// Convert returns the function without its defaults. An error should come from [Field.Errorf].
	Convert(c *Conversion) (*v1alpha1.Function, error)
}

// Auxiliary is a foreign object that stands for no function, though a [Converter] may refer to it.
type Auxiliary interface {
	Foreign
	// Unused is called with the top of the object's document if no conversion has used it.
	Unused(top Field)
}

// Conversion is what a [Converter] has to work with.
type Conversion struct {
	// Top is the top of the object's document.
	Top Field

	read    []*document
	origins map[string]Field
}

// Found is an [Auxiliary] object, and the top of its document.
type Found[T Auxiliary] struct {
	Object T
	Top    Field
}

// Use marks the object as a part of some function.
func (f Found[T]) Use() { f.Top.document.used = true }

// Find returns the objects of a type and a name among the files that are being read.
func Find[T Auxiliary](c *Conversion, name string) []Found[T] {
	return slices.DeleteFunc(FindAll[T](c), func(f Found[T]) bool { return f.Top.document.Name != name })
}

// FindAll returns the objects of a type among the files that are being read.
func FindAll[T Auxiliary](c *Conversion) []Found[T] {
	var found []Found[T]
	for _, d := range c.read {
		if object, ok := d.Value.(T); ok {
			found = append(found, Found[T]{object, Field{document: d}})
		}
	}
	return found
}

// From records where the function's field at path came from, so that an error in or below it is reported there.
func (c *Conversion) From(path string, origin Field) { c.origins[path] = origin }

// NewFunction returns a function with the name, the labels and the annotations of the object.
func (c *Conversion) NewFunction(meta *metav1.ObjectMeta) *v1alpha1.Function {
	if meta.Namespace != "" && meta.Namespace != metav1.NamespaceDefault {
		c.Top.At("metadata.namespace").Notef("is not kept, as a fleet's pods share one namespace; put the function's Secrets and ConfigMaps there")
	}
	return &v1alpha1.Function{ObjectMeta: metav1.ObjectMeta{Name: meta.Name, Labels: meta.Labels, Annotations: OwnAnnotations(meta)}}
}

// OwnAnnotations returns a copy of an object's annotations, without kubectl's.
func OwnAnnotations(meta *metav1.ObjectMeta) map[string]string {
	annotations := maps.Clone(meta.Annotations)
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	return annotations
}

// CopyPodSettings copies a pod's service account, security context and placement, which mean the same in a function.
func CopyPodSettings(s *v1alpha1.PodSettings, pod *corev1.PodSpec) {
	s.ServiceAccountName, s.AutomountServiceAccountToken = pod.ServiceAccountName, pod.AutomountServiceAccountToken
	s.PodSecurityContext, s.NodeSelector, s.Tolerations = pod.SecurityContext, pod.NodeSelector, pod.Tolerations
	s.Affinity, s.TopologySpreadConstraints = pod.Affinity, pod.TopologySpreadConstraints
	s.PriorityClassName, s.RuntimeClassName = pod.PriorityClassName, *cmp.Or(pod.RuntimeClassName, new(""))
}

// Resources validates the requests and limits at a field, so that an error has that field's line, and returns them.
func (f Field) Resources(r corev1.ResourceRequirements) (v1alpha1.Resources, error) {
	f.NoteOthers(r, "is not honoured; put it in a PodTemplate, and name that in podTemplate", "requests", "limits")
	resources := v1alpha1.Resources{Requests: r.Requests, Limits: r.Limits}
	if at, ok := errors.AsType[*FieldError](validateResources(f.path, resources)); ok {
		return resources, f.document.locate(at.Path, at)
	}
	return resources, nil
}

// convert replaces each [Converter] with its function, and then reports the [Auxiliary] objects that none has used.
func convert(read []*document) error {
	for _, d := range read {
		object, ok := d.Value.(Converter)
		if !ok {
			continue
		}
		c := &Conversion{Top: Field{document: d}, read: read, origins: map[string]Field{}}
		f, err := object.Convert(c)
		if err != nil {
			return err
		}
		f.Default()
		if at, ok := errors.AsType[*FieldError](Validate(f)); ok {
			return c.atOrigin(at)
		}
		d.Value, d.Functions = f, []*v1alpha1.Function{f}
	}
	for _, d := range read {
		if object, ok := d.Value.(Auxiliary); ok && !d.used {
			object.Unused(Field{document: d})
		}
	}
	return nil
}

// atOrigin reports a converted function's error at the field that the user wrote.
func (c *Conversion) atOrigin(at *FieldError) error {
	for path := at.Path; path != ""; path = path[:max(0, strings.LastIndexAny(path, ".["))] {
		origin, known := c.origins[path]
		if !known {
			continue
		}
		if below := origin.path + at.Path[len(path):]; origin.document.lines[below] > 0 {
			return Field{origin.document, below}.Errorf("%v", at.Err)
		}
		return origin.Errorf("gives %s, which %v", at.Path, at.Err)
	}
	return c.Top.At("spec").Errorf("gives %s, which %v", at.Path, at.Err)
}

// Opaque is a part of a foreign object that has no meaning here. It may hold anything, and is zero if it is
// left out or null.
type Opaque struct{ node *yaml.Node }

// Text returns the scalar at a path of keys inside, or "".
func (o Opaque) Text(path ...string) string { return krm.Value(o.node, path...) }

// Unsupported is an object, such as a trigger, that often comes with another project's functions. It only gets a note.
type Unsupported struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Opaque `json:"spec"`

	advise func(spec Opaque) string
}

// NewUnsupported returns a constructor for [Formats]. advise says, given an object's spec, what to do instead.
func NewUnsupported(advise func(spec Opaque) string) func() Foreign {
	return func() Foreign { return &Unsupported{advise: advise} }
}

// Unused implements [Auxiliary].
func (u *Unsupported) Unused(top Field) { top.Notef("is not honoured; %s", u.advise(u.Spec)) }

// Variables turns a container's environment into a function's. In a container, a later variable replaces an
// earlier one of its name, and $(NAME) stands for an earlier one's value. A function's are taken as written.
type Variables struct {
	// Given holds the variables that the other project sets before the user's.
	Given map[string]string

	list    []v1alpha1.EnvVar
	origins []Field
}

// Add expands and adds the variables listed at a field.
func (v *Variables) Add(field Field, env []corev1.EnvVar) error {
	for i, variable := range env {
		var err error
		if variable.Value, err = v.Expand(field.Item(i), variable.Value); err != nil {
			return err
		}
		if earlier := v.index(variable.Name); earlier >= 0 {
			v.list, v.origins = slices.Delete(v.list, earlier, earlier+1), slices.Delete(v.origins, earlier, earlier+1)
		}
		v.list, v.origins = append(v.list, v1alpha1.EnvVar(variable)), append(v.origins, field.Item(i))
	}
	return nil
}

func (v *Variables) index(name string) int {
	return slices.IndexFunc(v.list, func(e v1alpha1.EnvVar) bool { return e.Name == name })
}

// Lookup returns the variable of a name and where it was written, or nil.
func (v *Variables) Lookup(name string) (*v1alpha1.EnvVar, Field) {
	if i := v.index(name); i >= 0 {
		return &v.list[i], v.origins[i]
	}
	return nil, Field{}
}

// maxExpanded is the longest variable that Linux passes to a program. It also stops nested references from growing exponentially.
const maxExpanded = 128 << 10

var reference = regexp.MustCompile(`\$\$|\$\([\w.-]+\)`)

// Expand replaces the references in the text at a field.
func (v *Variables) Expand(field Field, text string) (_ string, err error) {
	added := 0
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		name := match[2 : len(match)-1]
		value, known := v.Given[name]
		switch earlier, _ := v.Lookup(name); {
		case earlier != nil && earlier.ValueFrom != nil:
			err = field.Errorf("refers to %s, whose value only the pod knows, and the fleet expands nothing there; "+
				"read %s in the code, or give the whole value its own key", match, name)
		case earlier != nil:
			value = earlier.Value
		case !known:
			field.Notef("refers to %s, which no earlier variable sets, so it stays as written; write the value, or read %s in the code", match, name)
			return match
		}
		if added += len(value); added > maxExpanded {
			err = field.Errorf("expands to over %d bytes; shorten the variables that it refers to", maxExpanded)
			return ""
		}
		return value
	}), err
}

// For returns the variables for the function's field at path, and records in c where each came from.
func (v *Variables) For(c *Conversion, path string) []v1alpha1.EnvVar {
	for i, origin := range v.origins {
		c.From(fmt.Sprintf("%s[%d]", path, i), origin)
	}
	return v.list
}
