// Package fission converts a Fission Function, with its Environment and its Package, into a Function of ours.
// Nothing past the reading of definitions knows that a function came from Fission.
package fission

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fnfleet/fnfleet/internal/function/definition"
)

const apiVersion = "fission.io/v1"

// Formats lets definition files hold what a folder of Fission's specs does.
func Formats() definition.Formats {
	formats := definition.Formats{
		{APIVersion: apiVersion, Kind: "Function"}:    func() definition.Foreign { return new(function) },
		{APIVersion: apiVersion, Kind: "Environment"}: func() definition.Foreign { return new(environment) },
		{APIVersion: apiVersion, Kind: "Package"}:     func() definition.Foreign { return new(codePackage) },
	}
	// These two never reach a cluster, so their apiVersion may be left out.
	for _, version := range []string{apiVersion, ""} {
		formats[metav1.TypeMeta{APIVersion: version, Kind: "ArchiveUploadSpec"}] = func() definition.Foreign { return new(upload) }
		formats[metav1.TypeMeta{APIVersion: version, Kind: "DeploymentConfig"}] = func() definition.Foreign { return new(deploymentConfig) }
	}
	for kind, advise := range bystanders {
		formats[metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}] = definition.NewBystander(advise)
	}
	return formats
}

var bystanders = map[string]func(spec definition.Opaque) string{
	"HTTPTrigger":            calls("the function is at ", " on the dispatchers, for every method"),
	"TimeTrigger":            calls("have a CronJob call ", " on the dispatchers"),
	"MessageQueueTrigger":    calls("have a connector post each message to ", " on the dispatchers"),
	"KubernetesWatchTrigger": calls("have a controller post each event to ", " on the dispatchers"),
	"CanaryConfig":           say("split the calls between the two functions in a gateway"),
	"FunctionAlias":          say("call the function by its own name"),
	"FunctionVersion":        say("define a function for each version that must stay callable"),
	"Workflow":               say("have a workflow engine call each function at /fn/NAME on the dispatchers"),
}

func calls(before, after string) func(definition.Opaque) string {
	return func(spec definition.Opaque) string {
		return before + "/fn/" + cmp.Or(spec.Text("functionref", "name"), "NAME") + after
	}
}

func say(advice string) func(definition.Opaque) string {
	return func(definition.Opaque) string { return advice }
}

type namespaced interface {
	definition.Supporter
	GetNamespace() string
}

// resolve finds what the reference at a field names. from is the namespace of the object that has the field.
// An object with no namespace is in the one that it is applied to, which may be any.
func resolve[T namespaced](c *definition.Conversion, field definition.Field, kind string, ref reference, from string) (none definition.Found[T], _ error) {
	if ref.Name == "" {
		return none, field.Faultf("names no %s; set its name", kind)
	}
	namespace := cmp.Or(ref.Namespace, from)
	var exact, possible []definition.Found[T]
	all := definition.Find[T](c, ref.Name)
	for _, found := range all {
		switch own := found.Object.GetNamespace(); {
		case own == cmp.Or(namespace, metav1.NamespaceDefault):
			exact = append(exact, found)
		case own == "" || namespace == "":
			possible = append(possible, found)
		}
	}
	if len(exact) > 0 {
		possible = exact
	}
	switch {
	case len(all) == 0:
		return none, field.Faultf("names the %s %q, which is not among these definitions; give it in the same command, in this file or its folder", kind, ref.Name)
	case len(possible) == 0:
		return none, field.Faultf("names the %s %q of the namespace %q, and the one given is of %q; correct one, or give the other in the same command",
			kind, ref.Name, namespace, all[0].Object.GetNamespace())
	case len(possible) > 1:
		return none, field.Faultf("names the %s %q, which is defined %d times; keep one", kind, ref.Name, len(possible))
	}
	possible[0].Use()
	return possible[0], nil
}
