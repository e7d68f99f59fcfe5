package definition

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/job/pool"
)

const maxSteps = 50

func validateSteps(f *v1alpha1.Function) error {
	s, plain := &f.Spec, &v1alpha1.Function{}
	plain.Default()
	switch {
	case !s.IsPipeline():
		return nil
	case len(s.Steps) > maxSteps:
		return Errorf("spec.steps", "has %d steps; use at most %d, and move the rest into another pipeline", len(s.Steps), maxSteps)
	case s.Image != "" || len(s.Command)+len(s.Args)+len(s.Env) > 0 || s.Source != nil || s.Builtin != "" || s.Endpoint != "" || s.WorkingDir != "":
		return Errorf("spec.steps", "makes this a pipeline, which runs nothing of its own; move image, command, args, source, builtin, endpoint, "+
			"env and workingDir to the functions of its steps")
	case !reflect.DeepEqual(s.Pods, plain.Spec.Pods):
		return Errorf("spec.pods", "is set, and a pipeline has no pods; set it on the functions of its steps, or bound its running jobs with spec.perKey.concurrency")
	case s.Protocol != v1alpha1.ProtocolStdio && s.Protocol != v1alpha1.ProtocolKRM:
		return Errorf("spec.protocol", "is %q; a pipeline passes bytes on, also when it is called under /fn/, so remove it or use krm", s.Protocol)
	}
	for i, step := range s.Steps {
		if _, err := image.Parse(step.Function); len(validation.IsDNS1123Subdomain(step.Function)) > 0 && (err != nil || !pool.IsImage(step.Function)) {
			return Errorf(stepPath(i), "is %q; write a function's name, or an image with a tag", step.Function)
		}
	}
	return CheckSteps(f, anyFunction(nil))
}

func stepPath(i int) string { return fmt.Sprintf("spec.steps[%d].function", i) }

// anyFunction is a lookup for [CheckSteps] that takes every name which it lacks to be defined elsewhere.
func anyFunction(known map[string]*v1alpha1.Function) func(string) *v1alpha1.Function {
	return func(name string) *v1alpha1.Function {
		if f := known[name]; f != nil {
			return f
		}
		return &v1alpha1.Function{}
	}
}

// CheckSteps refuses a pipeline that leads to a function which cannot be a step, or back to itself. lookup returns nil for
// a name that is not defined.
func CheckSteps(f *v1alpha1.Function, lookup func(name string) *v1alpha1.Function) error {
	checked := map[string]bool{}
	// fault says what is wrong with the last of a chain of functions, each of which is a step of the one before.
	var fault func(chain []string) string
	fault = func(chain []string) string {
		name := chain[len(chain)-1]
		if slices.Index(chain, name) < len(chain)-1 {
			return "makes a cycle, " + strings.Join(chain, " > ") + "; remove one of those steps"
		}
		if checked[name] || pool.IsImage(name) {
			return ""
		}
		subject := fmt.Sprintf("is %q", name)
		if len(chain) > 2 {
			subject = "leads to " + strings.Join(chain[1:], " > ")
		}
		step := lookup(name)
		switch {
		case step == nil:
			return subject + ", which is not defined; define it first, or correct the name (see fnfleet functions)"
		case step.Spec.IsProfile() || step.Spec.Protocol == v1alpha1.ProtocolCrossplane:
			return subject + ", which is a profile or a composition function; name one that turns an input into an output"
		}
		for _, next := range step.Spec.Steps {
			if found := fault(append(slices.Clip(chain), next.Function)); found != "" {
				return found
			}
		}
		checked[name] = true
		return ""
	}
	for i, step := range f.Spec.Steps {
		if found := fault([]string{f.Name, step.Function}); found != "" {
			return Errorf(stepPath(i), "%s", found)
		}
	}
	return nil
}

// StepsFirst orders objects so that each pipeline comes after its steps. They must have no cycle, as is so for those of [Formats.ParseFiles].
func StepsFirst(objects []Object) []Object {
	byName := map[string]int{}
	for i, object := range objects {
		for _, f := range object.Functions {
			byName[f.Name] = i
		}
	}
	var ordered []Object
	added := make([]bool, len(objects))
	var add func(i int)
	add = func(i int) {
		if added[i] {
			return
		}
		added[i] = true
		for _, f := range objects[i].Functions {
			for _, step := range f.Spec.Steps {
				if j, isHere := byName[step.Function]; isHere {
					add(j)
				}
			}
		}
		ordered = append(ordered, objects[i])
	}
	for i := range objects {
		add(i)
	}
	return ordered
}
