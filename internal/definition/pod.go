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
	"github.com/fnfleet/fnfleet/internal/backend"
	"github.com/fnfleet/fnfleet/internal/image"
)

// validateImage checks an image's function for the slips that people make. Kubernetes checks the rest
// when it is given a pod, and its verdict reaches the caller.
func validateImage(s *v1alpha1.FunctionSpec) error {
	if s.Image == "" {
		return needsImage(s)
	}
	if _, err := image.Parse(s.Image); err != nil {
		return faultf("spec.image", "is %q; write REPOSITORY in lower case, and then :TAG, :RANGE or @DIGEST", s.Image)
	}
	if s.WorkingDir != "" && !path.IsAbs(s.WorkingDir) {
		return faultf("spec.workingDir", "is %q; write an absolute path inside the image", s.WorkingDir)
	}
	return cmp.Or(
		validateResources(s.Resources), validateMounts(s.Mounts), validateSources(s),
		validateLabels("spec.podLabels", s.PodLabels, validation.IsValidLabelValue),
		validateLabels("spec.podAnnotations", s.PodAnnotations, func(string) []string { return nil }),
	)
}

func needsImage(s *v1alpha1.FunctionSpec) error {
	const problem = "is for a function with an image; set spec.image, or remove it"
	if len(s.Args) > 0 {
		return faultf("spec.args", "is for a function with an image; put the arguments in spec.command")
	}
	if i := slices.IndexFunc(s.Env, func(v v1alpha1.EnvVar) bool { return v.ValueFrom != nil }); i >= 0 {
		return faultf(fmt.Sprintf("spec.env[%d].valueFrom", i), problem)
	}
	settings := fieldsOf(reflect.ValueOf(s.PodSettings))
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if !settings[name].IsZero() {
			return faultf("spec."+name, problem)
		}
	}
	return nil
}

// leastMemory is what the agent needs. Less is nearly always a missing or wrong unit: 128, or 128m.
const leastMemory = 16 << 20

func validateResources(r v1alpha1.Resources) error {
	for _, side := range []struct {
		name   string
		values corev1.ResourceList
	}{{"requests", r.Requests}, {"limits", r.Limits}} {
		for _, name := range slices.Sorted(maps.Keys(side.values)) {
			field, value := fmt.Sprintf("spec.resources.%s.%s", side.name, name), side.values[name]
			limit, limited := r.Limits[name]
			switch {
			case !slices.Contains([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}, name) &&
				!strings.Contains(string(name), "/") && !strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix):
				return faultf(field, "is an unknown resource; use cpu, memory, ephemeral-storage, or a name such as example.com/gpu")
			case value.Sign() < 0:
				return faultf(field, "is %s; use a value that is not negative", &value)
			case name == corev1.ResourceMemory && value.CmpInt64(leastMemory) < 0 && (side.name == "limits" || value.Sign() > 0 && value.CmpInt64(1<<20) < 0):
				return faultf(field, "is %s bytes; write it with its unit, such as 256Mi, and let a limit be at least 16Mi", value.AsDec())
			case limited && value.Cmp(limit) > 0:
				return faultf(field, "is %s, over the limit of %s; lower it, or raise the limit", &value, &limit)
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
			return faultf(field, "has the path %q; write an absolute path, other than / and %s", m.Path, backend.AgentDir)
		case seen[clean]:
			return faultf(field, "mounts on %s a second time; remove one", clean)
		case (m.Secret == "") == (m.ConfigMap == ""):
			return faultf(field, "needs one source; set either secret or configMap")
		}
		seen[clean] = true
		if err := objectName(field, m.Secret+m.ConfigMap); err != nil {
			return err
		}
	}
	return nil
}

func validateSources(s *v1alpha1.FunctionSpec) error {
	var errs []error
	for i, from := range s.EnvFrom {
		field := fmt.Sprintf("spec.envFrom[%d]", i)
		switch {
		case (from.SecretRef == nil) == (from.ConfigMapRef == nil):
			return faultf(field, "needs one source; set either secretRef or configMapRef")
		case from.SecretRef != nil:
			errs = append(errs, objectName(field, from.SecretRef.Name))
		default:
			errs = append(errs, objectName(field, from.ConfigMapRef.Name))
		}
	}
	for i, v := range s.Env {
		field := fmt.Sprintf("spec.env[%d]", i)
		switch {
		case v.ValueFrom == nil:
		case v.Value != "":
			return faultf(field, "has both value and valueFrom; remove one")
		case v.ValueFrom.SecretKeyRef != nil:
			errs = append(errs, objectName(field, v.ValueFrom.SecretKeyRef.Name))
		case v.ValueFrom.ConfigMapKeyRef != nil:
			errs = append(errs, objectName(field, v.ValueFrom.ConfigMapKeyRef.Name))
		}
	}
	for i, secret := range s.ImagePullSecrets {
		errs = append(errs, objectName(fmt.Sprintf("spec.imagePullSecrets[%d]", i), secret.Name))
	}
	if s.ServiceAccountName != "" {
		errs = append(errs, objectName("spec.serviceAccountName", s.ServiceAccountName))
	}
	if s.PodTemplate != "" {
		errs = append(errs, objectName("spec.podTemplate", s.PodTemplate))
	}
	return cmp.Or(errs...)
}

func objectName(field, name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return faultf(field, "names %q; write the name of an object in the pods' namespace, in lower case", name)
	}
	return nil
}

func validateLabels(field string, labels map[string]string, checkValue func(string) []string) error {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		switch {
		case strings.HasPrefix(key, backend.LabelPrefix):
			return faultf(field, "has the key %q; those under %s are the fleet's, so use another", key, backend.LabelPrefix)
		case len(validation.IsQualifiedName(key)) > 0:
			return faultf(field, "has the key %q; use up to 63 letters, digits, '-', '_' and '.', after an optional DOMAIN/", key)
		case len(checkValue(labels[key])) > 0:
			return faultf(field, "has the value %q; use up to 63 letters, digits, '-', '_' and '.'", labels[key])
		}
	}
	return nil
}
