// Package v1alpha1 holds the Function type: what a definition file contains, and a custom resource.
//
// +kubebuilder:object:generate=true
// +groupName=fnfleet.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The apiVersion and kind of a [Function].
const (
	APIVersion   = "fnfleet.dev/v1alpha1"
	FunctionKind = "Function"
)

// GroupVersion is [APIVersion] in parts.
var GroupVersion = schema.GroupVersion{Group: "fnfleet.dev", Version: "v1alpha1"}

// AddToScheme lets a Kubernetes client read and write functions.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Function{}, &FunctionList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
