package definition

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

const malformedImage = "is %q; write REPOSITORY in lower case, and then :TAG, :RANGE or @DIGEST"

// validateImage checks an image and its pod settings for common mistakes. Kubernetes checks the rest
// when it is given a pod, and its error reaches the caller.
func validateImage(s *v1alpha1.FunctionSpec) error {
	if s.Image == "" && !s.IsProfile() && (s.Source == nil || s.RunsOnWorker()) {
		return rejectImageFields(s)
	}
	if _, err := image.Parse(s.Image); err != nil && s.Image != "" {
		return Errorf("spec.image", malformedImage, s.Image)
	}
	if s.WorkingDir != "" && !path.IsAbs(s.WorkingDir) {
		return Errorf("spec.workingDir", "is %q; write an absolute path inside the image", s.WorkingDir)
	}
	return cmp.Or(
		validateResources("spec.resources", s.Resources), validateMounts(s.Mounts), validateReferences(s),
		ValidateOverrides("spec.templateOverrides", s.TemplateOverrides),
		validateLabels("spec.podLabels", s.PodLabels, validation.IsValidLabelValue),
		validateLabels("spec.podAnnotations", s.PodAnnotations, func(string) []string { return nil }),
	)
}

// rejectImageFields fails if a function without an image sets a field that needs one.
func rejectImageFields(s *v1alpha1.FunctionSpec) error {
	const needsImage = "is for a function with an image; set spec.image, or remove it"
	if len(s.Args) > 0 {
		return Errorf("spec.args", "is for a function with an image; put the arguments in spec.command")
	}
	if i := slices.IndexFunc(s.Env, func(v v1alpha1.EnvVar) bool { return v.ValueFrom != nil }); i >= 0 {
		return Errorf(fmt.Sprintf("spec.env[%d].valueFrom", i), needsImage)
	}
	settings := fieldsOf(reflect.ValueOf(s.PodSettings))
	delete(settings, "gracePeriod") // a command's server has one too
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if !settings[name].IsZero() {
			return Errorf("spec."+name, needsImage)
		}
	}
	return nil
}

// minMemory is what the agent needs. Less is nearly always a missing or wrong unit: 128, or 128m.
const minMemory = 16 << 20

func validateResources(parent string, r v1alpha1.Resources) error {
	for _, side := range []struct {
		name   string
		values corev1.ResourceList
	}{{"requests", r.Requests}, {"limits", r.Limits}} {
		for _, name := range slices.Sorted(maps.Keys(side.values)) {
			field, value := fmt.Sprintf("%s.%s.%s", parent, side.name, name), side.values[name]
			limit, limited := r.Limits[name]
			standard := name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage
			extended := strings.Contains(string(name), "/") || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
			tooSmall := side.name == "limits" && value.CmpInt64(minMemory) < 0 || value.Sign() > 0 && value.CmpInt64(1<<20) < 0
			switch {
			case !standard && !extended:
				return Errorf(field, "is an unknown resource; use cpu, memory, ephemeral-storage, or a name such as example.com/gpu")
			case value.Sign() < 0:
				return Errorf(field, "is %s; use a value that is not negative", &value)
			case name == corev1.ResourceMemory && tooSmall:
				return Errorf(field, "is %s bytes; write it with its unit, such as 256Mi, and let a limit be at least 16Mi", value.AsDec())
			case limited && value.Cmp(limit) > 0:
				return Errorf(field, "is %s, over the limit of %s; lower it, or raise the limit", &value, &limit)
			}
		}
	}
	return nil
}

func validateMounts(mounts []v1alpha1.Mount) error {
	seen := map[string]bool{}
	for i, m := range mounts {
		field, clean := fmt.Sprintf("spec.mounts[%d]", i), path.Clean(m.Path)
		switch {
		case !path.IsAbs(clean) || clean == "/" || strings.HasPrefix(clean+"/", backend.AgentDir+"/"):
			return Errorf(field, "has the path %q; write an absolute path, other than / and %s", m.Path, backend.AgentDir)
		case seen[clean]:
			return Errorf(field, "mounts on %s a second time; remove one", clean)
		case (m.Secret == "") == (m.ConfigMap == ""):
			return Errorf(field, "needs one source; set either secret or configMap")
		}
		seen[clean] = true
		if err := ValidateReference(field, m.Secret+m.ConfigMap); err != nil {
			return err
		}
	}
	return nil
}

// ValidateOverrides checks the template overrides at a field, if there are any.
func ValidateOverrides(field string, o *v1alpha1.TemplateOverrides) error {
	if o == nil {
		return nil
	}
	container := func(field string, c v1alpha1.ContainerOverrides) error {
		env := make([]v1alpha1.EnvVar, len(c.Env))
		for i, v := range c.Env {
			env[i] = v1alpha1.EnvVar(v)
		}
		resources := v1alpha1.Resources(c.Resources)
		return cmp.Or(validateResources(field+".resources", resources), validateEnv(field, env), validateEnvSources(field, env, c.EnvFrom))
	}
	return cmp.Or(container(field+".initContainer", o.InitContainer), container(field+".container", o.Container))
}

func validateEnvSources(parent string, env []v1alpha1.EnvVar, envFrom []corev1.EnvFromSource) error {
	var errs []error
	for i, from := range envFrom {
		field := fmt.Sprintf("%s.envFrom[%d]", parent, i)
		switch {
		case (from.SecretRef == nil) == (from.ConfigMapRef == nil):
			return Errorf(field, "needs one source; set either secretRef or configMapRef")
		case from.SecretRef != nil:
			errs = append(errs, ValidateReference(field, from.SecretRef.Name))
		default:
			errs = append(errs, ValidateReference(field, from.ConfigMapRef.Name))
		}
	}
	for i, v := range env {
		field := fmt.Sprintf("%s.env[%d]", parent, i)
		switch {
		case v.ValueFrom == nil:
		case v.Value != "":
			return Errorf(field, "has both value and valueFrom; remove one")
		case v.ValueFrom.SecretKeyRef != nil:
			errs = append(errs, ValidateReference(field, v.ValueFrom.SecretKeyRef.Name))
		case v.ValueFrom.ConfigMapKeyRef != nil:
			errs = append(errs, ValidateReference(field, v.ValueFrom.ConfigMapKeyRef.Name))
		}
	}
	return cmp.Or(errs...)
}

func validateReferences(s *v1alpha1.FunctionSpec) error {
	errs := []error{validateEnvSources("spec", s.Env, s.EnvFrom)}
	for i, secret := range s.ImagePullSecrets {
		errs = append(errs, ValidateReference(fmt.Sprintf("spec.imagePullSecrets[%d]", i), secret.Name))
	}
	if s.ServiceAccountName != "" {
		errs = append(errs, ValidateReference("spec.serviceAccountName", s.ServiceAccountName))
	}
	if s.PodTemplate != "" {
		errs = append(errs, ValidateReference("spec.podTemplate", s.PodTemplate))
	}
	return cmp.Or(errs...)
}

// ValidateReference checks the name of the object that a field refers to.
func ValidateReference(field, name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return Errorf(field, "names %q; write the name of an object in the pods' namespace, in lower case", name)
	}
	return nil
}

func validateLabels(field string, labels map[string]string, checkValue func(string) []string) error {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		switch {
		case strings.HasPrefix(key, backend.LabelPrefix):
			return Errorf(field, "has the key %q; those under %s are the fleet's, so use another", key, backend.LabelPrefix)
		case len(validation.IsQualifiedName(key)) > 0:
			return Errorf(field, "has the key %q; use up to 63 letters, digits, '-', '_' and '.', after an optional DOMAIN/", key)
		case len(checkValue(labels[key])) > 0:
			return Errorf(field, "has the value %q; use up to 63 letters, digits, '-', '_' and '.'", labels[key])
		}
	}
	return nil
}
