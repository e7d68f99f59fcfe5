package builtin_test

import "testing"

const (
	setApp = "{apiVersion: v1, kind: ConfigMap, data: {app: new}}"
	// labelled is metadata whose label app changes.
	labelled = "metadata: {labels: {app: «old|new»}}"
)

// These have the same outcome under the bare name and the tag.
var setLabelsCases = map[string]standInCase{
	"a workload": {config: setApp, items: `
- {apiVersion: apps/v1, kind: Deployment, metadata: {name: a«|, labels: {app: new}»}, spec: {template: {spec: {topologySpreadConstraints: [
    {labelSelector: {matchLabels: {app: «old|new»}}}, {labelSelector: {matchLabels: {b: c}}}]}«|, metadata: {labels: {app: new}}»}«|, selector: {matchLabels: {app: new}}»}}`},
	"no template is made": {config: setApp, items: `
- {apiVersion: apps/v1, kind: DaemonSet, ` + labelled + `«|, spec: {selector: {matchLabels: {app: new}}}»}
- {apiVersion: batch/v1, kind: CronJob, ` + labelled + `, spec: {}}`},
	"selectors that gain the label": {config: setApp, items: `
- {apiVersion: v1, kind: Service, ` + labelled + `, spec: {selector: {b: c«|, app: new»}}}
- {apiVersion: v1, kind: ReplicationController, ` + labelled + `, spec: {selector: {b: c«|, app: new»}}}`},
	"selectors that only follow": {config: setApp, items: `
- {apiVersion: policy/v1, kind: PodDisruptionBudget, ` + labelled + `, spec: {selector: {matchLabels: {b: c}}}}
- {apiVersion: batch/v1, kind: Job, ` + labelled + `, spec: {selector: {matchLabels: {app: «old|new»}}}}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, ` + labelled + `, spec: {podSelector: {}, egress: [{to: [{podSelector: {matchLabels: {app: «old|new»}}}]}]}}`},
	"nested templates": {config: setApp, items: `
- {apiVersion: batch/v1, kind: CronJob, ` + labelled + `, spec: {jobTemplate: {` + labelled + `, spec: {template: {` + labelled + `}}}}}
- {apiVersion: apps/v1, kind: StatefulSet, ` + labelled + `, spec: {selector: {matchLabels: {app: new}}, volumeClaimTemplates: [{` + labelled + `}]}}`},
	"local config": {config: setApp, items: `
- {apiVersion: v1, kind: ConfigMap, metadata: {annotations: {config.kubernetes.io/local-config: "true"}}}`},
	"values stay strings, and comments stay": {config: "{apiVersion: fn.kpt.dev/v1alpha1, kind: SetLabels, labels: {b: '1.10', a: 'no'}}", items: `
- apiVersion: v1
  kind: Pod
  metadata:
    labels:
      b: «old|"1.10"» # kpt-set: ${b}«|
      a: "no"»`},
	"a label that a cluster refuses": {config: "{apiVersion: v1, kind: ConfigMap, data: {app: a b}}", warns: "a cluster will refuse", items: `
- {apiVersion: v1, kind: Pod, metadata: {labels: {app: «old|a b»}}}`},
	"no config":      {config: "{}", items: "\n- {apiVersion: v1, kind: Pod}", fails: "no function config"},
	"another config": {config: "{apiVersion: v1, kind: Secret}", items: "\n- {apiVersion: v1, kind: Pod}", fails: "use a v1 ConfigMap"},
	"labels that are no mapping": {config: setApp, fails: "metadata.labels is not a mapping", items: `
- {apiVersion: v1, kind: Pod, metadata: {name: a}}
- {apiVersion: v1, kind: Pod, metadata: {name: b, labels: [c]}}`},
}

const antiAffinity = "\n- {apiVersion: apps/v1, kind: Deployment, " + labelled + ", spec: {selector: {matchLabels: {app: new}}, template: {" + labelled +
	", spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: db}}}, "

func TestSetLabels(t *testing.T) {
	t.Parallel()
	testStandIn(t, "set-labels", setLabelsCases)
	testStandIn(t, "set-labels", map[string]standInCase{
		"a pod still avoids itself": {config: setApp, items: antiAffinity + "{labelSelector: {matchLabels: {app: «old|new»}}}]}}}}}}"},
		"a kind of another group":   {config: setApp, items: "\n- {apiVersion: serving.knative.dev/v1, kind: Service, " + labelled + "}"},
		"null and a number": {config: setApp, items: `
- {apiVersion: v1, kind: Pod, metadata: {labels: «null|{app: new}»}}
- {apiVersion: v1, kind: Pod, metadata: {labels: {app: «1|new»}}}`},
		"a List":       {config: setApp, items: "\n- {apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Pod, " + labelled + "}]}"},
		"no labels":    {config: "{apiVersion: v1, kind: ConfigMap, date: {a: b}}", items: " []", fails: "list them under data"},
		"nested value": {config: "{apiVersion: v1, kind: ConfigMap, data: {a: {b: c}}}", items: " []", fails: "data.a"},
	})
}

func TestSetLabelsV021(t *testing.T) {
	t.Parallel()
	testStandIn(t, "set-labels:v0.2.1", setLabelsCases)
	testStandIn(t, "set-labels:v0.2.1", map[string]standInCase{
		"affinities stay": {config: setApp, items: antiAffinity + "{labelSelector: {matchLabels: {app: old}}}]}}}}}}"},
		"a kind of another group": {config: setApp, items: `
- {apiVersion: serving.knative.dev/v1, kind: Service, ` + labelled + `«|, spec: {selector: {app: new}}»}`},
		"null":     {config: setApp, items: "\n- {apiVersion: v1, kind: Pod, metadata: {labels: null}}", fails: "not a mapping"},
		"a number": {config: setApp, items: "\n- {apiVersion: v1, kind: Pod, metadata: {labels: {app: 1}}}", fails: "not a string"},
		"a fault in a template": {config: setApp, warns: "leaves the rest", items: `
- {apiVersion: batch/v1, kind: Job, ` + labelled + `, spec: {template: {metadata: null}}}`},
		"an alias in a template": {config: setApp, fails: "alias", items: `
- {apiVersion: batch/v1, kind: Job, metadata: {labels: &l {a: b}}, spec: {template: {metadata: {labels: *l}}}}`},
		"no labels":    {config: "{apiVersion: v1, kind: ConfigMap}", items: "\n- {apiVersion: v1, kind: Pod}", warns: "has no labels"},
		"no resources": {config: "{}", items: " []"},
	})
}
