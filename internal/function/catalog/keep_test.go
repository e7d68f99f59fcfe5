package catalog

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
)

func TestKeepReachesImagesAndOlderReleases(t *testing.T) {
	keep := v1alpha1.Keep{Succeeded: &metav1.Duration{Duration: time.Minute}, Failed: &metav1.Duration{Duration: time.Hour}}
	define := func(spec v1alpha1.FunctionSpec) *Entry { return newEntry(&v1alpha1.Function{Spec: spec}, SourceAPI, 1) }
	profile := define(v1alpha1.FunctionSpec{Matches: []v1alpha1.ImageMatch{{Image: "*"}}, Keep: keep})
	earlier := define(v1alpha1.FunctionSpec{Source: &v1alpha1.Source{}}).NewRelease("artifact", "")
	for name, entry := range map[string]*Entry{
		"an image":         Undeclared("example.com/fn:v1", v1alpha1.ProtocolKRM, profile),
		"an older release": define(v1alpha1.FunctionSpec{Source: &v1alpha1.Source{}, Keep: keep}).Released(earlier),
	} {
		if limits := entry.Limits(); limits.KeepSucceeded != time.Minute || limits.KeepFailed != time.Hour {
			t.Errorf("%s has the limits %+v", name, limits)
		}
	}
}
