package definition

import (
	"fmt"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
)

// Variables turns a container's environment into a function's. In a container, a later variable replaces an
// earlier one of its name, and $(NAME) stands for an earlier one's value. A function's are taken as written.
type Variables struct {
	// Given are those that the other project sets ahead of the user's.
	Given map[string]string

	list    []v1alpha1.EnvVar
	origins []Field
}

// Add takes in the list at a field.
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

// mostExpanded is the longest variable that Linux passes to a program. It also stops references that double.
const mostExpanded = 128 << 10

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
			err = field.Faultf("refers to %s, whose value only the pod knows, and the fleet expands nothing there; read %s in the code, or give the whole value its own key", match, name)
		case earlier != nil:
			value = earlier.Value
		case !known:
			field.Notef("refers to %s, which no earlier variable sets, so it stays as written; write the value, or read %s in the code", match, name)
			return match
		}
		if added += len(value); added > mostExpanded {
			err = field.Faultf("expands to over %d bytes; shorten the variables that it refers to", mostExpanded)
			return ""
		}
		return value
	}), err
}

// For returns the variables, as those of the function's field at path.
func (v *Variables) For(c *Conversion, path string) []v1alpha1.EnvVar {
	for i, origin := range v.origins {
		c.From(fmt.Sprintf("%s[%d]", path, i), origin)
	}
	return v.list
}
