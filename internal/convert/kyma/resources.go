package kyma

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
)

const defaultPreset = "L"

// presets are those of Kyma's chart.
var presets = map[string]struct{ cpu, memory, mostCPU, mostMemory string }{
	"XS": {"50m", "64Mi", "150m", "256Mi"},
	"S":  {"100m", "128Mi", "200m", "256Mi"},
	"M":  {"200m", "256Mi", "400m", "512Mi"},
	"L":  {"400m", "512Mi", "800m", "1Gi"},
	"XL": {"800m", "1Gi", "1600m", "2Gi"},
}

func (k *function) resources(c *definition.Conversion, s *v1alpha1.FunctionSpec) (err error) {
	field, build := c.Top.At("spec.resourceConfiguration"), k.Spec.ResourceConfiguration.Build
	if s.Resources, err = k.Spec.ResourceConfiguration.Function.convert(field.At("function")); err != nil {
		return err
	}
	if build.Profile != "" {
		field.At("build.profile").Notef("is not honoured; give the build's requests and limits as resources")
	}
	if build.Resources != nil {
		s.Build = new(v1alpha1.Build)
		s.Build.Resources, err = field.At("build.resources").Resources(*build.Resources)
	}
	return err
}

func (z sizing) convert(field definition.Field) (v1alpha1.Resources, error) {
	preset, known := presets[cmp.Or(z.Profile, defaultPreset)]
	switch {
	case z.Resources != nil && z.Profile != "":
		return v1alpha1.Resources{}, field.Faultf("has both profile and resources; remove one")
	case z.Resources != nil:
		return field.At("resources").Resources(*z.Resources)
	case !known:
		return v1alpha1.Resources{}, field.At("profile").Faultf("is %q; use XS, S, M, L or XL, or give resources", z.Profile)
	}
	return v1alpha1.Resources{Requests: amounts(preset.cpu, preset.memory), Limits: amounts(preset.mostCPU, preset.mostMemory)}, nil
}

func amounts(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}
