//go:build e2e

package images

import (
	"encoding/json"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var resourceScenarios = []scenario[kube]{
	{"a Function resource, from apply to delete", followsResources},
	{"the CRD refuses what is plainly wrong", validatesResources},
	{"a bad resource shows in its status and disturbs no other", reportsBadResources},
	{"a canary that fails is withdrawn, with a condition and an event", withdrawsCanaries},
}

// awaitCondition waits until a condition of the current generation has a reason.
func (k kube) awaitCondition(name, kind, reason string) (f v1alpha1.Function, condition *metav1.Condition) {
	k.t.Helper()
	defer func() {
		if k.t.Failed() {
			k.t.Logf("the last status of %s: %+v", name, f.Status)
		}
	}()
	await(k.t, name+" has the condition "+kind+" for the reason "+reason, func() bool {
		var got struct {
			Metadata metav1.ObjectMeta
			Status   v1alpha1.FunctionStatus
		}
		testkit.Check(k.t, json.Unmarshal([]byte(inFunctions.run(k.t, "get", "function", name, "-o=json")), &got))
		f.ObjectMeta, f.Status = got.Metadata, got.Status
		condition = meta.FindStatusCondition(f.Status.Conditions, kind)
		return condition != nil && condition.Reason == reason && condition.ObservedGeneration == f.Generation
	})
	return f, condition
}

func (k kube) awaitEvent(name, reason string) {
	k.t.Helper()
	await(k.t, name+" has the event "+reason, func() bool {
		return inFunctions.run(k.t, "get", "events", "-o=name", "--field-selector=involvedObject.name="+name+",reason="+reason) != ""
	})
}

func followsResources(k kube) {
	k.apply(manifest("declared", "declared:v1", "pods: {min: 1}"))
	_, missing := k.awaitCondition("declared", v1alpha1.ConditionReady, fnfleetv1.ReasonImageNotFound)
	mentions(k.t, missing.Message, k.prefix+"/declared")
	k.awaitEvent("declared", fnfleetv1.ReasonImageNotFound)

	pinned := k.push(k.t, "declared:v1", shell("declared"))
	if f, _ := k.awaitCondition("declared", v1alpha1.ConditionReady, "Ready"); f.Status.Image != pinned {
		k.t.Errorf("the status has the image %q, want %q", f.Status.Image, pinned)
	}
	k.awaitPods("declared", 1) // with no call
	inFunctions.run(k.t, "wait", "function/declared", "--for=jsonpath={.status.readyPods}=1")
	mentions(k.t, strings.Join(strings.Fields(inFunctions.run(k.t, "get", "fn", "declared")), " "), "NAME READY REASON PODS IMAGE AGE declared True Ready 1 declared:v1")

	k.apply(manifest("declared", "declared:v1", "pods: {min: 1}", "env: [{name: COLOUR, value: green}]"))
	k.awaitAnswer("declared", "echo $COLOUR", "green")
	k.awaitEvent("declared", "Rolled")

	// What the cluster prints is a definition too, but the cluster owns this one.
	exported := inFunctions.run(k.t, "get", "functions", "--field-selector=metadata.name=declared", "-o=yaml", "--show-managed-fields")
	parsed, err := definition.Parse([]byte(exported))
	testkit.Check(k.t, err)
	_, err = k.client.API().ApplyFunction(k.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: string(testkit.Must(json.Marshal(parsed[0])))})
	mentions(k.t, status.Convert(err).Message(), "kubernetes:"+functionNamespace)

	inFunctions.run(k.t, "delete", "function", "declared")
	k.awaitPods("declared", 0)
	k.refused("declared", codes.NotFound, "no function")
}

func validatesResources(k kube) {
	for field, want := range map[string]string{
		"timeout: 60":                               "spec.timeout",
		"timeout: soon":                             "such as 90s",
		"timeout: 9999999999h":                      "such as 90s",
		"pods: {min: 3, max: 2}":                    "min must not be over max",
		"pods: {concurrency: 0}":                    "spec.pods.concurrency",
		"builtin: set-namespace":                    "remove image",
		"mounts: [{path: /a}]":                      "secret and configMap",
		"env: [{name: A}, {name: A}]":               "Duplicate value",
		"resources: {limits: {memory: 1 gigabyte}}": "spec.resources.limits.memory",
		"rollout: {steps: [{percent: 5, for: 10}]}": "spec.rollout.steps[0].for",
		"imag: typo":                                "unknown field",
	} {
		if _, err := inFunctions.try(manifest("wrong", "wrong:v1", field), "apply", "--dry-run=server", "-f=-"); err == nil || !strings.Contains(err.Error(), want) {
			k.t.Errorf("%s: got %v, want an error with %q", field, err, want)
		}
	}
	inFunctions.run(k.t, "apply", "--dry-run=server", "-f=examples/functions.yaml", "-f=examples/image.yaml")
	kubectl.run(k.t, "apply", "--dry-run=server", "-k=manifests")
}

func reportsBadResources(k kube) {
	k.push(k.t, "sound:v1", shell("sound"))
	k.apply(manifest("sound", "sound:v1") + "---\n" + manifest("undecodable", "sound:v1", `resources: {limits: {cpu: "1e1.5"}}`) +
		"---\n{apiVersion: fnfleet.dev/v1alpha1, kind: Function, metadata: {name: on-worker}, spec: {command: [fnfleet]}}")
	_, invalid := k.awaitCondition("undecodable", v1alpha1.ConditionAccepted, "Invalid")
	mentions(k.t, invalid.Message, "spec.resources.limits.cpu")
	_, forbidden := k.awaitCondition("on-worker", v1alpha1.ConditionAccepted, "CommandNotAllowed")
	mentions(k.t, forbidden.Message, "--allow-commands")
	k.refused("on-worker", codes.NotFound)
	k.awaitCondition("sound", v1alpha1.ConditionReady, "Ready")

	k.apply(manifest("sound", "Not An Image"))
	_, invalid = k.awaitCondition("sound", v1alpha1.ConditionAccepted, "Invalid")
	mentions(k.t, invalid.Message, "spec.image", "last valid spec")
	k.want("sound", "echo $SAYS", "sound")
}

func withdrawsCanaries(k kube) {
	k.push(k.t, "guarded:v1", shell("old"))
	k.apply(manifest("guarded", "guarded:v1"))
	k.awaitCondition("guarded", v1alpha1.ConditionReady, "Ready")
	k.apply(manifest("guarded", "guarded:v1", `args: [sh, -c, "exit 1"]`, "rollout: {steps: [{percent: 100, for: 1h}]}"))
	k.awaitCondition("guarded", v1alpha1.ConditionRolledOut, fnfleetv1.ReleaseRollingOut)

	await(k.t, "the old revision answers again", func() bool {
		_, err := k.client.Run(k.ctx, "guarded", nil)
		return err == nil
	})
	f, withdrawn := k.awaitCondition("guarded", v1alpha1.ConditionRolledOut, fnfleetv1.ReleaseWithdrawn)
	mentions(k.t, withdrawn.Message, "calls failed", "revision 1 serves until its definition in a resource")
	k.awaitEvent("guarded", fnfleetv1.ReleaseWithdrawn)
	if f.Status.Revision != 1 {
		k.t.Errorf("the status is %+v", f.Status)
	}
}

func refillsCatalog(k kube) {
	k.push(k.t, "lasting:v1", shell("lasting"))
	k.apply(manifest("lasting", "lasting:v1", "pods: {max: 1}"))
	k.awaitCondition("lasting", v1alpha1.ConditionReady, "Ready")
	pod := k.call("lasting", "echo $FNFLEET_POD")

	// Its leader goes too, so another must take over.
	holder := func() string {
		name, _, _ := strings.Cut(inFunctions.run(k.t, "get", "lease/fnfleet-default", "-o=jsonpath={.spec.holderIdentity}"), "_")
		return name
	}
	leader := holder()
	inSystem.run(k.t, "delete", "pod", leader)
	await(k.t, "another scheduler leads", func() bool { now := holder(); return now != "" && now != leader })
	k.redis(k.t, "flushall")
	if got := k.awaitPods("lasting", 1); got[0] != pod {
		k.t.Errorf("the pod is %s, want %s", got[0], pod)
	}
	k.want("lasting", "echo $SAYS", "lasting")
	awaitRollout(k.t)
}
