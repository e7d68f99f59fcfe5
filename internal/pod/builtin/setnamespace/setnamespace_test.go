package setnamespace_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/pod/builtin/setnamespace"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

const toNew = "{apiVersion: v1, kind: ConfigMap, data: {namespace: new}}"

// In the items of a case, «a|b» marks text that is a before the call and b after.
var change = regexp.MustCompile(`«(.*?)\|(.*?)»`)

func parse(t *testing.T, config, items string) *krm.List {
	t.Helper()
	list, err := krm.ParseList([]byte("apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nfunctionConfig: " + config + "\nitems:" + items))
	if err != nil {
		t.Fatal(err)
	}
	return list
}

func wantList(t *testing.T, want, got *krm.List) {
	t.Helper()
	var texts [2]string
	for i, list := range []*krm.List{want, got} {
		data, err := list.Encode()
		if err != nil {
			t.Fatal(err)
		}
		texts[i] = string(data)
	}
	if diff := cmp.Diff(texts[0], texts[1]); diff != "" {
		t.Errorf("list (-want +got):\n%s", diff)
	}
}

func TestRun(t *testing.T) {
	t.Parallel()
	const pod = "\n- {apiVersion: v1, kind: Pod, metadata: {name: p, namespace: «old|new»}}"
	tests := map[string]struct{ config, items string }{
		"SetNamespace config": {"{apiVersion: fn.kpt.dev/v1alpha1, kind: SetNamespace, namespace: new}", pod},
		"package context":     {"{apiVersion: v1, kind: ConfigMap, metadata: {name: kptfile.kpt.dev}, data: {name: new}}", pod},
		"number":              {strings.Replace(toNew, "new", "123", 1), strings.Replace(pod, "new", `"123"`, 1)},
		"boolean":             {strings.Replace(toNew, "new", "yes", 1), strings.Replace(pod, "new", `"yes"`, 1)},
		"nothing to do":       {toNew, "\n- {apiVersion: v1, kind: Pod, metadata: {name: p, namespace: new}}"},
		"comments and quotes": {toNew, `
- apiVersion: v1
  kind: Pod
  metadata:
    # above
    namespace: '«old|new»' # beside
`},
		"scopes": {toNew, `
- {apiVersion: v1, kind: Service, metadata: {name: s«|, namespace: new»}}
- {apiVersion: v1, kind: Namespace, metadata: {name: «old|new»}}
- {apiVersion: v1, kind: Node, metadata: {name: a, namespace: old}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: b, namespace: «old|new»}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: c}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: e, namespace: "«|new»"}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: f, namespace: «null|new»}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: d, annotations: {config.kubernetes.io/local-config: "true"}}}
`},
		"newer kinds, and those of a CRD": {toNew, `
- {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a«|, namespace: new»}}
- {apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: a«|, namespace: new»}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: a«|, namespace: new»}}
- {apiVersion: example.com/v1, kind: Site, metadata: {name: a, namespace: old}}
- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {group: example.com, names: {kind: Widget}, scope: Namespaced}}
- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {group: example.com, names: {kind: Site}, scope: Cluster}}
`},
		"List": {toNew, "\n- {apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Pod, metadata: {namespace: «old|new»}}]}"},
		"alias": {toNew, `
- {apiVersion: v1, kind: Secret, metadata: {namespace: «&ns old|new»}, data: {peer: «*ns|old»}}
`},
		"references": {toNew, `
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: rb, namespace: «old|new»}
  subjects:
  - {kind: ServiceAccount, name: a, namespace: «old|new»}
  - {kind: ServiceAccount, name: b}
  - {kind: ServiceAccount, name: blank, namespace: "«|new»"}
  - {kind: User, name: c, namespace: old}
- {apiVersion: apiregistration.k8s.io/v1, kind: APIService, spec: {service: {namespace: «old|new»}}}
- {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  spec: {conversion: {webhook: {clientConfig: {service: {namespace: «old|new»}}}}}
`},
		"depends-on": {toNew, `
- apiVersion: example.com/v1
  kind: Widget
  metadata:
    annotations:
      config.kubernetes.io/depends-on: /namespaces/old/Pod/elsewhere, «/namespaces/old/Pod/p,/Namespace/old|/namespaces/new/Pod/p,/Namespace/new»
- {apiVersion: v1, kind: Namespace, metadata: {name: «old|new»}}` + pod},
		"matcher": {"{apiVersion: v1, kind: ConfigMap, data: {namespace: new, namespaceMatcher: old}}", pod + `
- {apiVersion: v1, kind: Namespace, metadata: {name: other}}
- {apiVersion: v1, kind: Pod, metadata: {name: unset}}
- {apiVersion: v1, kind: Pod, metadata: {namespace: «edited|new», annotations: {internal.kpt.dev/upstream-identifier: "|Pod|old|a"}}}
- {apiVersion: v1, kind: Pod, metadata: {namespace: other, annotations: {internal.kpt.dev/upstream-identifier: "|Pod|other|b"}}}
`},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			list := parse(t, tt.config, change.ReplaceAllString(tt.items, "$1"))
			findings, err := setnamespace.Run(list)
			if err != nil {
				t.Fatal(err)
			}
			wantList(t, parse(t, tt.config, change.ReplaceAllString(tt.items, "$2")), list)
			if len(findings) == 0 {
				t.Error("nothing was reported")
			}
		})
	}
}

func TestRunWarns(t *testing.T) {
	t.Parallel()
	const items = `
- {apiVersion: v1, kind: Pod, metadata: {name: p, namespace: «old|New»}}
- {apiVersion: v1, kind: Pod, metadata: {name: p, namespace: «other|New»}}`
	config := strings.Replace(toNew, "new", "New", 1)
	list := parse(t, config, change.ReplaceAllString(items, "$1"))
	findings, err := setnamespace.Run(list)
	if err != nil || len(findings) != 4 {
		t.Fatal(findings, err)
	}
	for i, want := range []string{"two resources now have this name", `refuse the namespace "New"`} {
		if f := findings[i]; f.Severity != krm.SeverityWarning || !strings.Contains(f.Message, want) {
			t.Errorf("got %+v, want a warning with %q", f, want)
		}
	}
	wantList(t, parse(t, config, change.ReplaceAllString(items, "$2")), list)
}

func TestRunWarnsOfUnknownKeys(t *testing.T) {
	t.Parallel()
	const (
		pod     = "\n- {apiVersion: v1, kind: Pod, metadata: {name: p, namespace: «old|new»}}"
		context = "{apiVersion: v1, kind: ConfigMap, metadata: {name: kptfile.kpt.dev}, data: {name: new, package-path: a/b, "
		typed   = "{apiVersion: fn.kpt.dev/v1alpha1, kind: SetNamespace, metadata: {name: a}, namespace: new, "
	)
	for config, want := range map[string]string{
		"{apiVersion: v1, kind: ConfigMap, data: {namespace: new, from: a}}": `ignored "data.from" in the function config; the settings are data.namespace and data.namespaceMatcher`,
		typed + "spec: {namespaceMatcher: a}}":                               `ignored "spec" in the function config; the settings are namespace and namespaceMatcher`,
		typed + "namespaceMatcher: old}":                                     "",
		context + "region: eu}}":                                             "",
		context + "namespaces: a}}":                                          `ignored "data.namespaces" in the function config; the settings are data.namespace and data.namespaceMatcher`,
	} {
		list := parse(t, config, change.ReplaceAllString(pod, "$1"))
		findings, err := setnamespace.Run(list)
		var got []string
		for _, f := range findings {
			if f.Severity == krm.SeverityWarning {
				got = append(got, f.Message)
			}
		}
		if err != nil || strings.Join(got, "\n") != want {
			t.Errorf("%s: got error %v and warnings %q, want %q", config, err, got, want)
		}
		wantList(t, parse(t, config, change.ReplaceAllString(pod, "$2")), list)
	}
}

func TestV041IgnoresUnknownKeys(t *testing.T) {
	t.Parallel()
	const config = "{apiVersion: v1, kind: ConfigMap, data: {namespace: new, namespaceMatcer: a, from: a}}"
	const pod = "\n- {apiVersion: v1, kind: Pod, metadata: {name: p, namespace: «old|new»}}"
	list := parse(t, config, change.ReplaceAllString(pod, "$1"))
	if _, err := setnamespace.RunV041(list); err != nil {
		t.Fatal(err)
	}
	wantList(t, parse(t, config, change.ReplaceAllString(pod, "$2")), list)
}

func TestRunCountsWhatItDoesNotList(t *testing.T) {
	t.Parallel()
	findings, err := setnamespace.Run(parse(t, toNew, strings.Repeat("\n- {apiVersion: v1, kind: Pod, metadata: {generateName: p}}", 130)))
	if err != nil || len(findings) != 101 || findings[100].Message != "and 30 more changes" {
		t.Errorf("got %v, %v", findings, err)
	}
}

func TestRunFailsWithoutChanges(t *testing.T) {
	t.Parallel()
	from := func(id string) string {
		return "\n- {apiVersion: v1, kind: Pod, metadata: {annotations: {internal.kpt.dev/upstream-identifier: '" + id + "'}}}"
	}
	pod := from("|Pod|a|p")
	tests := map[string]struct{ config, items, want string }{
		"no config":          {"null", pod, "no function config"},
		"unknown config":     {"{apiVersion: v1, kind: Secret}", pod, `kind "Secret"`},
		"no namespace":       {"{apiVersion: v1, kind: ConfigMap, data: {name: new}}", pod, "no data.namespace"},
		"no package name":    {"{apiVersion: v1, kind: ConfigMap, metadata: {name: kptfile.kpt.dev}}", pod, "no data.name;"},
		"list of matchers":   {"{apiVersion: fn.kpt.dev/v1alpha1, kind: SetNamespace, namespace: a, namespaceMatcher: [b]}", pod, "one namespace"},
		"misspelt matcher":   {"{apiVersion: v1, kind: ConfigMap, data: {namespace: a, namespacematcher: b}}", pod, "spell it namespaceMatcher"},
		"letter missing":     {"{apiVersion: v1, kind: ConfigMap, data: {namespace: a, namespaceMatcer: b}}", pod, "data.namespaceMatcer; spell it namespaceMatcher"},
		"snake case":         {"{apiVersion: fn.kpt.dev/v1alpha1, kind: SetNamespace, namespace: a, namespace_match: b}", pod, "spell it namespaceMatcher"},
		"misspelt namespace": {"{apiVersion: v1, kind: ConfigMap, data: {namepsace: a}}", pod, "data.namepsace; spell it namespace"},
		"typo in a context":  {"{apiVersion: v1, kind: ConfigMap, metadata: {name: kptfile.kpt.dev}, data: {name: a, namespaceMatcer: b}}", pod, "spell it namespaceMatcher"},
		"misplaced matcher":  {"{apiVersion: v1, kind: ConfigMap, data: {namespace: a}, namespaceMatcher: b}", pod, "indent it under data"},
		"two origins":        {toNew, pod + from("|Pod|b|q"), `["a" "b"]; set namespaceMatcher`},
		"malformed origin":   {toNew, pod + from("Pod"), "malformed"},
		"no metadata":        {toNew, pod + "\n- {apiVersion: v1, kind: Pod}", "has no metadata"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			list := parse(t, tt.config, tt.items)
			if _, err := setnamespace.Run(list); err == nil || !strings.Contains(err.Error(), tt.want) {
				t.Errorf("got error %v, want one with %q", err, tt.want)
			}
			wantList(t, parse(t, tt.config, tt.items), list)
		})
	}
}
