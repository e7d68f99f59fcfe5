//go:build e2e

package images

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

func TestKube(t *testing.T) {
	c := install(t)
	inTurn(t, c.inKube, []scenario[kube]{
		{"warm calls send no request", asksNobody},
		{"a spare takes an image, and is replaced", usesSpares},
	})
	together(t, c.in, slices.Concat(podScenarios, imageScenarios, serverScenarios, sourceScenarios))
	together(t, c.inKube, slices.Concat(kubeSourceScenarios, crossplaneScenarios, []scenario[kube]{
		{"settings reach the pod", appliesSettings},
		{"a changed Secret, ConfigMap or template rolls the pods", rollsPods},
		{"a function's own pull secret", usesOwnPullSecret},
		{"an unschedulable pod", namesScheduling},
		{"a pod that cannot be made", namesBadSettings},
		{"an image that defeats the swap gets an ordinary pod", fallsBackFromSpare},
		{"fnfleet run, from outside the cluster", runsPrivately},
		{"a function that reaches Redis is not let in", keepsFunctionsFromRedis},
		{"only listed callers get in", admitsListedCallers},
		{"the doctor passes each role", passesTheDoctor},
		{"the roles have no rights to spare", hasLeastRights},
	}, resourceScenarios))
	inTurn(t, c.inKube, []scenario[kube]{
		{"a quota refuses a pod", namesQuota},
		{"Crossplane gets a new authority", followsAuthority},
		{"the controller refills Redis", refillsCatalog},
	})
	inTurn(t, c.in, lastScenarios)
	inTurn(t, c.inKube, []scenario[kube]{
		{"the base template shapes undeclared images and spares", usesBaseTemplate},
		{"the overlay for an outside Redis, and the component for an open fleet", usesOutsideRedis},
	})
}

func (k kube) apply(objects string) {
	k.t.Helper()
	inFunctions.feed(k.t, objects, "apply", "-f=-")
	k.t.Cleanup(func() { _, _ = inFunctions.try(objects, "delete", "--ignore-not-found", "-f=-") })
}

func object(kind, name, rest string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: %s\nmetadata: {name: %s}\n%s\n", kind, name, rest)
}

func template(name, variable, value string) string {
	return object("PodTemplate", name, fmt.Sprintf("template: {spec: {containers: [{name: function, image: unused, env: [{name: %s, value: %s}]}]}}", variable, value))
}

func usesSpares(k kube) {
	spares := k.cluster.awaitSpares(k.t)
	k.push(k.t, "swapped:v1", shell("swapped"))
	pod := k.call("swapped:v1", "echo $FNFLEET_POD")
	k.want("swapped:v1", "echo $SAYS $(ls /var/run/secrets 2>/dev/null)", "swapped")
	claimed := k.cluster.object(k.t, pod).Name
	if !slices.Contains(spares, claimed) || slices.Contains(k.cluster.awaitSpares(k.t), claimed) {
		k.t.Errorf("the pod is %s, want one of the spares %v, and another in its place", claimed, spares)
	}
	if services := inFunctions.run(k.t, "get", "services", "-o=name"); services != "" {
		k.t.Errorf("there are Services: %s", services)
	}
}

var requestCount = regexp.MustCompile(`(?m)^fnfleet_kubernetes_requests_total\S* (\d+)$`)

// requests counts what dispatchers and workers have sent to the API server. A scheduler is not on a call's path.
func (k kube) requests() (n int) {
	for _, pod := range k.cluster.list(k.t, systemNamespace, "app.kubernetes.io/component in (dispatcher, worker)") {
		for _, match := range requestCount.FindAllStringSubmatch(k.cluster.get(k.t, "https://"+pod.Status.PodIP+":9444/metrics"), -1) {
			n += testkit.Must(strconv.Atoi(match[1]))
		}
	}
	return n
}

func asksNobody(k kube) {
	// It runs first and names a digest, because tags are looked up again in the background.
	_, pinned := k.pushTo(k.t, k.private, shell("warm"))
	k.apply(object("Secret", "warm", "stringData: {A: b}"))
	k.define("warm", pinned, "envFrom: [{secretRef: {name: warm}}]")
	cold := k.requests()
	k.want("warm", "echo $A", "b")
	if k.requests() == cold {
		k.t.Fatal("a cold call was not counted")
	}

	requests, lookups := k.requests(), k.private.requests.Load()
	for range 100 {
		k.want("warm", "echo $A", "b")
	}
	if requests, lookups = k.requests()-requests, k.private.requests.Load()-lookups; requests != 0 || lookups != 0 {
		k.t.Errorf("100 warm calls sent %d requests to Kubernetes and %d to the registry", requests, lookups)
	}
}

func appliesSettings(k kube) {
	k.apply(object("Secret", "shaped", "stringData: {token: secret, other: more}") + object("ConfigMap", "shaped", "data: {LEVEL: high}") + object("ServiceAccount", "shaped", ""))
	k.defineShell("shaped",
		"env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: shaped, key: token}}}]", "envFrom: [{configMapRef: {name: shaped}, prefix: MY_}]",
		"mounts: [{path: /etc/secrets, secret: shaped}, {path: /etc/level, configMap: shaped, key: LEVEL}]",
		"resources: {limits: {memory: 200Mi}, requests: {cpu: 20m}}", "serviceAccountName: shaped",
		"securityContext: {runAsUser: 4321, readOnlyRootFilesystem: true}", "podSecurityContext: {supplementalGroups: [55]}",
		"nodeSelector: {kubernetes.io/os: linux}", "tolerations: [{key: dedicated, operator: Exists}]",
		"podLabels: {team: shop}", "podAnnotations: {example.com/note: hello}")
	k.want("shaped", "echo $TOKEN $MY_LEVEL $(cat /etc/secrets/other) $(cat /etc/level) $(id -u) $(id -G) $(cat /var/run/secrets/*/*/namespace) $(touch /tmp/a || echo read-only)",
		"secret high more high 4321 65532 55 fnfleet-functions read-only")

	pod := k.cluster.object(k.t, k.awaitPods("shaped", 1)[0])
	r := pod.Spec.Containers[0].Resources
	got := []string{
		r.Requests.Cpu().String(), r.Requests.Memory().String(), r.Limits.Memory().String(),
		pod.Spec.ServiceAccountName, pod.Spec.Tolerations[0].Key, pod.Labels["team"], pod.Annotations["example.com/note"],
	}
	if diff := cmp.Diff([]string{"20m", "64Mi", "200Mi", "shaped", "dedicated", "shop", "hello"}, got); diff != "" {
		k.t.Errorf("pod (-want +got):\n%s", diff)
	}
}

func rollsPods(k kube) {
	objects := func(secret, config, base string) string {
		return object("Secret", "rolled", "stringData: {S: "+secret+"}") + object("ConfigMap", "rolled", "data: {c: "+config+"}") + template("rolled", "T", base)
	}
	k.apply(objects("a", "a", "a"))
	k.defineShell("rolled", "envFrom: [{secretRef: {name: rolled}}]", "mounts: [{path: /c, configMap: rolled, key: c}]", "podTemplate: rolled", "pods: {max: 1}")
	const script = "echo $S$(cat /c)$T"
	stop := k.load("rolled", script, "aaa", "baa", "bba", "bbb")
	for _, want := range []string{"baa", "bba", "bbb"} {
		k.apply(objects(want[:1], want[1:2], want[2:]))
		k.awaitAnswer("rolled", script, want)
	}
	stop()
	k.awaitPods("rolled", 1)
}

func usesOwnPullSecret(k kube) {
	locked, _ := k.pushTo(k.t, k.locked, shell("unlocked"))
	k.apply(object("Secret", "own", fmt.Sprintf("type: kubernetes.io/dockerconfigjson\nstringData: {.dockerconfigjson: '{\"auths\": {%s}}'}", login(k.locked, password))))
	k.define("entitled", locked, "imagePullSecrets: [{name: own}]")
	k.want("entitled", "echo $SAYS", "unlocked")
	k.refused(locked, codes.PermissionDenied, locked) // although the node has it now
	k.define("mistyped", locked, "imagePullSecrets: [{name: onw}]")
	k.refused("mistyped", codes.PermissionDenied, "no pull secret onw")
}

func namesScheduling(k kube) {
	pool := unique("pool")
	k.defineShell("picky", "nodeSelector: {example.com/"+pool+": here}")
	k.fails("picky", "", fnfleetv1.ReasonUnschedulable, "node affinity/selector", "spec.resources")

	// The pod waits for its node, as an autoscaler needs it to, and so do asynchronous jobs.
	asyncJob, waiting := k.submit("picky", "echo $FNFLEET_POD"), k.registered("picky")[0].GetName()
	kubectl.run(k.t, "label", "nodes", "--all", "example.com/"+pool+"=here")
	k.t.Cleanup(func() { _, _ = kubectl.try("", "label", "nodes", "--all", "example.com/"+pool+"-") })
	k.wantResult(asyncJob, waiting)
}

func namesBadSettings(k kube) {
	k.push(k.t, "unmade:v1", shell(""))
	for i, tc := range [][]string{
		{"envFrom: [{secretRef: {name: absent}}]", `secret "absent" not found`},
		{"mounts: [{path: /etc/absent, configMap: absent}]", `configmap "absent" not found`},
		{"podTemplate: absent", "PodTemplate absent", "spec.podTemplate"},
		{"serviceAccountName: absent", `serviceaccount "absent" not found`},
		{"securityContext: {runAsUser: 0}", "PodSecurity", "restricted"},
		{"tolerations: [{operator: Perhaps}]", "Perhaps"},
	} {
		name := fmt.Sprint("unmade-", i)
		k.define(name, "unmade:v1", tc[0])
		k.fails(name, "", fnfleetv1.ReasonPodStartFailed, tc[1:]...)
		k.undefine(name) // a pod that waits for its volume goes with its function
		k.awaitPods(name, 0)
	}
}

func runsPrivately(k kube) {
	k.push(k.t, "private:v1", shell("private"))
	private := tool{[]string{bin("fnfleet")}, append(k.settings(), "FNFLEET_DOCKER_CONFIG="+write(k.t, filepath.Join(k.t.TempDir(), "config.json"), "{}"))}
	if got := private.feed(k.t, "echo $SAYS", "run", "private:v1", "--backend=kubernetes", "--namespace", functionNamespace, "--agent-image", k.cluster.image+":test"); got != "private" {
		k.t.Errorf("got %q, want private", got)
	}
	k.awaitPods(k.prefix+"/private:v1", 0)
}

func fallsBackFromSpare(k kube) {
	// With this file, an agent believes that it is still in the spare's image.
	spec := shell("ordinary")
	spec.Files = map[string]string{"/usr/local/bin/fnfleet-agent": ""}
	k.push(k.t, "lookalike:v1", spec)
	k.cluster.awaitSpares(k.t)
	k.want("lookalike:v1", "echo $SAYS", "ordinary")
	k.awaitPods(k.prefix+"/lookalike:v1", 1)
}

// passesTheDoctor follows docs/doctor.md. Functions of other parts may be broken on purpose, so it looks only at the rest.
func passesTheDoctor(k kube) {
	doctor := func(in, role string) string {
		said, err := inSystem.try("", "exec", "deployment/"+in, "--", "fnfleet", "doctor", "--for", role, "no-such-image")
		return fmt.Sprint(said, "\n", err)
	}
	for role, rights := range map[string]string{"dispatcher": "fnfleet-resolve", "worker": "fnfleet-pods", "scheduler": "fnfleet-control"} {
		said := doctor(role, role)
		mentions(k.t, said, "has the rights of "+rights, "Kubernetes answers", "workers: 2")
		if wrong := regexp.MustCompile(`failure +(settings|redis|fleet|backend|permissions).*`).FindString(said); wrong != "" {
			k.t.Errorf("%s: %s", role, wrong)
		}
	}
	mentions(k.t, doctor("dispatcher", "worker"), "may not list pods", "fnfleet-pods", "exit code 3")
}

// admitsListedCallers follows docs/security.md.
func admitsListedCallers(k kube) {
	mentions(k.t, inSystem.run(k.t, "exec", "deployment/dispatcher", "--", "fnfleet", "functions"), "set-namespace")
	fnfleet := tool{[]string{bin("fnfleet")}, []string{
		"FNFLEET_SERVER=" + k.cluster.address + ":9445", "FNFLEET_CLIENT_TLS=secret:fnfleet-system/fnfleet-tls", "FNFLEET_SERVER_NAME=dispatcher.fnfleet-system.svc",
	}}
	fnfleet.run(k.t, "pods", "--token-file=secret:fnfleet-system/fnfleet-access")
	_, err := fnfleet.try("", "functions")
	mentions(k.t, fmt.Sprint(err), "exit status 2", "FNFLEET_TOKEN")

	token := filepath.Join(k.t.TempDir(), "token")
	callers := inSystem.run(k.t, "get", "secret/fnfleet-access", `-o=go-template={{index .data "access.yaml" | base64decode}}`) + "\n" + fnfleet.run(k.t, "token", "shop", token)
	inSystem.run(k.t, "patch", "secret/fnfleet-access", fmt.Sprintf(`-p={"stringData": {"access.yaml": %q}}`, callers))
	await(k.t, "the new caller gets in", func() bool {
		_, err := fnfleet.try("", "functions", "--token-file", token)
		return err == nil
	})
}

// keepsFunctionsFromRedis also asks from inside Redis's pod, where no NetworkPolicy can be what refuses.
func keepsFunctionsFromRedis(k kube) {
	k.defineShell("curious")
	k.want("curious", `printf 'PING\r\nQUIT\r\n' | timeout 5 nc redis.`+systemNamespace+`.svc.cluster.local 6379 | grep -c PONG; true`, "0")
	mentions(k.t, inSystem.run(k.t, "exec", "redis-0", "--", "env", "-u", "REDISCLI_AUTH", "redis-cli", "ping"), "NOAUTH")
}

func hasLeastRights(k kube) {
	for _, line := range []string{
		"dispatcher create pods " + functionNamespace, "worker get secrets " + functionNamespace, "worker update functions.fnfleet.dev " + functionNamespace,
		"scheduler list secrets " + systemNamespace, "worker create pods " + systemNamespace, "scheduler list nodes default",
		"worker get secrets/fnfleet-access " + systemNamespace, "scheduler get secrets/fnfleet-access " + systemNamespace,
		"scheduler get secrets/fnfleet-seal-keys " + systemNamespace, "dispatcher get secrets/crossplane-root-ca " + crossplaneNamespace,
	} {
		w := strings.Fields(line)
		if answer, _ := kubectl.try("", "auth", "can-i", w[1], w[2], "--namespace", w[3], "--as", "system:serviceaccount:"+systemNamespace+":"+w[0]); answer != "no" {
			k.t.Errorf("%s: %q, want no", line, answer)
		}
	}
}

func namesQuota(k kube) {
	k.defineShell("costly", "resources: {limits: {cpu: 500m}}")
	quota := object("ResourceQuota", "tight", "spec: {hard: {limits.cpu: 100m}}")
	k.apply(quota)
	inFunctions.run(k.t, "wait", "resourcequota/tight", "--for=jsonpath={.status.used}")
	k.fails("costly", "", fnfleetv1.ReasonQuotaExceeded, "exceeded quota: tight", "limits.cpu", functionNamespace)
	k.awaitPods("costly", 0)

	asyncJob := k.submit("costly", "echo $SAYS")
	inFunctions.feed(k.t, quota, "delete", "-f=-")
	k.wantResult(asyncJob, "first")
}

func usesBaseTemplate(k kube) {
	k.push(k.t, "based:v1", imagekit.Spec{Cmd: []string{"sh", "-c", "echo ${REGION:-none}"}})
	old := k.cluster.awaitSpares(k.t)
	stop := k.load("based:v1", "", "none", "north")
	first := k.registered(k.prefix + "/based:v1")[0].GetName()
	k.apply(template("base", "REGION", "north"))
	k.awaitAnswer("based:v1", "", "north")
	stop()
	await(k.t, "the first pod has gone", func() bool { return k.pods(k.t)[first] == "" })
	await(k.t, "the spares are new", func() bool {
		return !slices.ContainsFunc(k.cluster.awaitSpares(k.t), func(name string) bool { return slices.Contains(old, name) })
	})
}

func usesOutsideRedis(k kube) {
	password := func() string { return inSystem.run(k.t, "get", "secret/fnfleet-redis", "-o=jsonpath={.data.password}") }
	generated := password()
	url := strings.Replace(testkit.RealRedis(k.t, "--bind", "127.0.0.1", k.host, "--protected-mode", "no"), "127.0.0.1", k.host, 1)
	inSystem.run(k.t, "create", "secret", "generic", "redis", "--from-literal=url="+url)
	kubectl.run(k.t, "apply", "-k", k.cluster.overlay(k.t, "manifests/overlays/external-redis", "manifests/components/open"))
	awaitRollout(k.t)
	if generated == "" || password() != generated {
		k.t.Error("applying the manifests again has changed Redis's password")
	}
	k.client = connect(k.t, k.cluster.address+":9445")
	mentions(k.t, inSystem.run(k.t, "exec", "deployment/dispatcher", "--", "fnfleet", "functions"), "set-namespace")

	k.push(k.t, "outside:v1", shell("outside"))
	job := k.wantResult(k.submit("outside:v1", "echo $SAYS"), "outside")
	if keys := testkit.Connect(k.t, url).Keys(k.ctx, "*:t:"+job.GetId()[17:]).Val(); len(keys) != 1 {
		k.t.Errorf("the outside Redis has %v of the job", keys)
	}
}
