//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"google.golang.org/grpc"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/server/access"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

type object = map[string]any

const (
	shopToken = access.TokenPrefix + "SHOPOFTHEUPGRADESFIXTUREAA"
	bankToken = access.TokenPrefix + "BANKOFTHEUPGRADESFIXTUREAA"
)

// storedScript is a function whose definition holds no path, as that would go into its pool's id. An input that starts with
// "held" never ends while the test's folder has the file "recording".
const storedScript = `input=$(cat); echo "note on $input" >&2
case $input in held*) [ ! -e ../../../../recording ] || sleep 600;; esac
echo "$input by $FNFLEET_POD"; [ "$input" != fail ] || exit 3`

func storedFunction(name string, fields ...string) string {
	return header(name) + "  " + strings.Join(append(fields, "protocol: stdio", "command: "+asJSON([]string{"sh", "-c", storedScript})), "\n  ") + "\n"
}

// recorder has a fleet store every kind of record, and notes the exchanges that show each to be whole.
type recorder struct {
	*cluster
	fixture
	conns map[string]*grpc.ClientConn
	// reads are calls that are made once the fleet stands still. Every later release must give the same answers.
	reads []exchange
	// token goes with each exchange that is noted while it is set.
	token string
	// failures holds the ids of the jobs that keep their input.
	failures []string
}

// record returns the two files of a fixture, and leaves no role, pod or key behind.
func (c *cluster) record(settings ...string) (described, stored string) {
	r := &recorder{cluster: c, fixture: fixture{
		Files: files{
			"keys":        base64.StdEncoding.EncodeToString([]byte("the key of the upgrade's fixture")) + "\n",
			"access.yaml": asJSON([]object{{"name": "shop", "role": "call", "token": shopToken}, {"name": "bank", "role": "call", "token": bankToken}}),
		},
		// With no home, code is stored in Redis.
		Settings: append([]string{"HOME=", "FNFLEET_GENERIC_PODS=0"}, settings...),
		Dispatchers: map[string][]string{
			"main":   {},
			"closed": {"FNFLEET_ACCESS=" + c.path("access.yaml")},
			"images": {"FNFLEET_FLEET=images", "FNFLEET_BACKEND=docker", "FNFLEET_PLAIN_HTTP_REGISTRY=registry.test"},
		},
	}}
	docker := c.fakeDocker(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	c.write("recording", "")
	var dispatchers map[string]*node
	r.conns, dispatchers = c.startDispatchers(&r.fixture, docker)
	roles := []*node{
		c.add("worker", r.Settings...),
		c.add("scheduler", append(r.Settings, "FNFLEET_TICK=500ms", "FNFLEET_CONFIG="+c.write("functions.yaml", storedFunction("filed", "cache: {ttl: 1h}", "pods: {concurrency: 1, max: 1}")))...),
	}
	c.fleet, c.other = dial(c.t, dispatchers["main"]), dial(c.t, dispatchers["main"])
	c.apply(storedFunction("work", "pods: {concurrency: 1, max: 1}"))

	r.source()
	r.endedJobs()
	r.ownedJobs()
	r.images(docker)
	r.paused()
	r.rolledBack()
	r.unfinishedJobs(func() {
		for _, role := range roles {
			role.Stop(syscall.SIGKILL)
		}
	})
	r.retries()
	r.read("the jobs", "main", "List", object{})
	r.read("the pods", "main", "ListPods", object{})
	r.read("the functions", "main", "ListFunctions", object{})
	r.askReads()
	r.Recorded, stored = time.Now().UTC(), dump(c.t, c.redis)

	for _, n := range dispatchers {
		n.Stop(syscall.SIGKILL)
	}
	for _, pod := range c.backendPods() {
		testkit.Check(c.t, c.backend.Delete(c.ctx, pod.Name))
	}
	testkit.Check(c.t, c.redis.FlushAll(c.ctx).Err())
	testkit.Check(c.t, os.Remove(c.path("recording")))
	described = string(testkit.Must(json.MarshalIndent(r.fixture, "", " "))) + "\n"
	return strings.ReplaceAll(described, c.dir, "$DIR"), strings.ReplaceAll(stored, c.dir, "$DIR")
}

func (r *recorder) read(about, via, method string, request object) {
	r.reads = append(r.reads, exchange{About: about, Via: via, Token: r.token, Method: method, Request: request})
}

// askReads makes the calls in r.reads, notes their answers, and puts them ahead of the exchanges that change something.
func (r *recorder) askReads() {
	for i, e := range r.reads {
		answer := r.answer(r.conns, e)
		if answer["refused"] != nil {
			r.t.Fatalf("%s: %v", e.About, answer)
		}
		if functions, listed := answer["functions"].([]any); listed { // the built-in ones, and the workers, are not stored
			for _, f := range functions {
				delete(f.(object), "backlogAge") // it grows
			}
			answer = object{"functions": slices.DeleteFunc(functions, func(f any) bool { return f.(object)["source"] == "builtin" })}
		}
		r.reads[i].Answer = answer
	}
	r.Opens = append(r.reads, r.Opens...)
}

func spec(function, input string, more object) object {
	s := object{"function": function, "input": []byte(input)}
	maps.Copy(s, more)
	return object{"spec": s}
}

// accept submits a job, which is read back in the end.
func (r *recorder) accept(about, via string, request object) (id string) {
	answer := r.answer(r.conns, exchange{Via: via, Token: r.token, Method: "Submit", Request: request})
	job, accepted := answer["job"].(object)
	if !accepted {
		r.t.Fatalf("%s: %v", about, answer)
	}
	r.read(about, via, "Get", object{"id": job["id"], "includeOutput": true})
	return job["id"].(string)
}

// opens and finishes note an exchange whose answer is known beforehand.
func (r *recorder) opens(about, via, method string, request, answer object) {
	r.Opens = append(r.Opens, exchange{About: about, Via: via, Token: r.token, Method: method, Request: request, Answer: answer})
}

func (r *recorder) finishes(about, method string, request, job object, output string) {
	job["state"] = succeeded.String()
	answer := object{"job": job}
	if output != "" {
		answer["output"] = []byte(output)
	}
	r.Ends = append(r.Ends, exchange{About: about, Via: "main", Method: method, Request: request, Answer: answer})
}

func (r *recorder) awaits(about, id string, job object, output string) {
	r.finishes(about, "Wait", object{"id": id, "includeOutput": true}, job, output)
}

func (r *recorder) source() {
	const handler = `exports.main = ({extensions: {request}}) => [require("./built.json"), request.method, request.url, request.headers["x-who"]].join(" ")`
	r.apply(sourceManifest("built", "nodejs", inline(files{"handler.js": handler}), `build: {command: [sh, -c, "echo at work; echo 42 >built.json"]}`))
	build := r.awaitRelease("built", "").GetBuild()
	r.read("a build", "main", "GetBuild", object{"name": "built"})
	r.ends(r.accept("an HTTP job", "main", httpJob()), succeeded, "")
	r.finishes("stored code", "Run", httpJob(), object{}, httpAnswer)
	r.Ends = append(r.Ends, exchange{About: "no second build", Via: "main", Method: "GetBuild", Request: object{"name": "built"},
		Answer: object{"build": object{"phase": build.GetPhase().String(), "job": build.GetJob(), "servingArtifact": build.GetServingArtifact()}}})
}

const httpAnswer = "42 PUT /a?b=c me"

func httpJob() object {
	return spec("built", "", object{"http": object{"method": "PUT", "target": "/a?b=c", "headers": []object{{"name": "X-Who", "value": []byte("me")}}}})
}

func (r *recorder) endedJobs() {
	const via = "main"
	r.ends(r.accept("a job that succeeded", via, spec("work", "done", nil)), succeeded, "")
	r.failures = append(r.failures, r.fail(via))
	r.ends(r.accept("a job with results", via, spec("set-namespace", resourceList, nil)), succeeded, "")
	r.ends(r.accept("a job for which a built-in stood in", via, spec("set-namespace:v0.4.1", resourceList, nil)), succeeded, "")

	once := object{"idempotencyKey": via}
	id := r.accept("a job with a key", via, spec("work", "once", once))
	r.ends(id, succeeded, "")
	r.opens("a repeat", via, "Submit", spec("work", "once", once), object{"job": object{"id": id}})
	r.opens("a key that is taken", via, "Submit", spec("work", "twice", once), object{"refused": "AlreadyExists"})

	kept := r.ends(r.accept("a job whose result is cached", via, spec("filed", "kept", nil)), succeeded, "")
	r.opens("a cached result", via, "Run", spec("filed", "kept", nil), object{"job": object{"cached": true, "log": kept.Job.GetLog()}, "output": kept.Output})
	testkit.Must(r.fleet.Cancel(r.ctx, r.accept("a cancelled job", "main", spec("work", "never", object{"delay": "600s"}))))
	r.apply(storedFunction("stopped"))
	stopped := r.accept("a job that was cancelled as it ran, with its log", "main", spec("stopped", "held", nil))
	testkit.Eventually(r.t, "the job runs", func() bool { return r.job(stopped).GetState() == running })
	testkit.Must(r.fleet.Cancel(r.ctx, stopped))
	r.ends(stopped, cancelled, fnfleetv1.ReasonCancelled)
	r.read("a synchronous job", "main", "Get", object{"id": r.call("work", "now").Job.GetId()})
}

func (r *recorder) fail(via string) (id string) {
	return r.ends(r.accept("a job that failed", via, spec("work", "fail", nil)), failed, "FunctionFailed").Job.GetId()
}

func (r *recorder) ownedJobs() {
	defer func() { r.token = "" }()
	r.token = shopToken
	once := spec("work", "owned", object{"idempotencyKey": "shop"})
	id := r.ends(r.accept("a caller's job", "closed", once), succeeded, "").Job.GetId()
	r.opens("a caller's repeat", "closed", "Submit", once, object{"job": object{"id": id, "owner": "shop"}})

	failure := r.fail("closed")
	retry := r.ends(testkit.Must(r.fleet.Retry(r.ctx, failure)).GetId(), failed, "FunctionFailed").Job.GetId()
	r.read("a retry", "closed", "Get", object{"id": retry, "includeOutput": true})
	r.opens("a second retry", "closed", "Retry", object{"id": failure}, object{"job": object{"id": retry, "retryOf": failure}})
	r.read("a caller's jobs", "closed", "List", object{})

	r.token = bankToken
	r.opens("another caller's job", "closed", "Get", object{"id": id}, object{"refused": "NotFound"})
	r.opens("another caller's jobs", "closed", "List", object{}, object{"jobs": []any{}})
}

// retries notes a retry of each failed job. Each runs before the last job of [recorder.unfinishedJobs], and exits with 3
// only if its input was kept.
func (r *recorder) retries() {
	for _, id := range r.failures {
		r.opens("a retry of a job from before", "main", "Retry", object{"id": id}, object{"job": object{"retryOf": id}})
		r.Ends = append(r.Ends, exchange{About: "a kept input", Via: "main", Method: "List", Request: object{"function": "work"},
			Answer: object{"jobs": []object{{"retryOf": id, "exitCode": 3}}}})
	}
}

func (r *recorder) paused() {
	r.apply(storedFunction("paused"))
	testkit.Must(r.fleet.API().Pause(r.ctx, &fnfleetv1.PauseRequest{Function: "paused"}))
	id := r.accept("a job of a paused function", "main", spec("paused", "waits", nil))
	r.Ends = append(r.Ends,
		exchange{About: "a pause that holds", Via: "main", Method: "Wait", Request: object{"id": id, "timeout": "0.5s"}, Answer: object{"job": object{"state": queued.String()}}},
		exchange{About: "its end", Via: "main", Method: "Resume", Request: object{"function": "paused"}, Answer: object{"function": "paused"}})
	r.awaits("a job that was paused", id, object{"attempts": 1}, "")
}

// rolledBack leaves jobs that a rollback has moved: one with controls, a pipeline's second step, and a schedule's.
func (r *recorder) rolledBack() {
	const name = "released"
	fields := []string{"perKey: {concurrency: 1}", "retry: {max: 1}", "schedules: [{name: monthly, " + never + "}]"}
	r.apply(storedFunction(name, fields...))
	r.apply(header(name) + "  " + strings.Join(append(fields, "protocol: stdio", "command: ['false']"), "\n  ") + "\n")
	r.apply(pipelineManifest("chain", "work "+name, "timeout: 1h"))
	testkit.Must(r.fleet.API().Pause(r.ctx, &fnfleetv1.PauseRequest{Function: name}))

	controls := object{"priority": "PRIORITY_LOW", "key": "shop", "labels": object{"kind": "moved"}}
	moved := r.accept("a job with controls", "main", spec(name, "moved", controls))
	parent := r.accept("a pipeline between its steps", "main", spec("chain", "chained", nil))
	fired := testkit.Must(r.fleet.Fire(r.ctx, name, "")).GetJob()
	testkit.Eventually(r.t, "the second step waits", func() bool { return len(r.jobs(client.Filter{Function: name})) == 3 })
	testkit.Must(r.fleet.Rollback(r.ctx, name, 1))
	r.read("revisions", "main", "ListRevisions", object{"function": name})
	r.read("a schedule", "main", "ListSchedules", object{"function": name})

	r.Ends = append(r.Ends, exchange{About: "the end of a pause", Via: "main", Method: "Resume", Request: object{"function": name}, Answer: object{"function": name}})
	r.awaits("a job that has moved", moved, object{"revision": 1}, "")
	r.awaits("a pipeline's last step", parent, object{}, "")
	r.awaits("a schedule's job", fired, object{"revision": 1}, "")
}

func (r *recorder) images(address string) {
	image := imagekit.Build(r.t, imagekit.Spec{Bare: true, Arch: "amd64", Entrypoint: []string{"/fn"}})
	testkit.Check(r.t, remote.Write(testkit.Must(name.NewTag(address+"/fn:v1.2.3")), image))
	pinned := "registry.test/fn@" + testkit.Must(image.Digest()).String()
	for _, ref := range []string{"registry.test/fn:v1.2.3", "registry.test/fn:~1.2"} {
		id := r.accept("a job of an image", "images", spec(ref, "", nil))
		r.opens("a job that no worker takes", "images", "Cancel", object{"id": id}, object{"job": object{"state": cancelled.String()}})
		r.opens("a pin", "images", "Submit", spec(ref, "", nil), object{"job": object{"image": pinned}})
	}
}

func (r *recorder) unfinishedJobs(killWorkers func()) {
	first, leader := r.accept("a running job", "main", spec("work", "held", nil)), r.accept("a job that is followed", "main", spec("filed", "held", nil))
	testkit.Eventually(r.t, "both jobs run", func() bool { return r.job(first).GetState() == running && r.job(leader).GetState() == running })
	killWorkers()
	pod := testkit.Must(r.backend.Get(r.ctx, r.job(first).GetPod()))
	r.Survivor = survivor{Name: pod.Name, Pool: pod.Pool, Address: pod.Address, Secret: pod.Secret, Command: []string{"sh", "-c", storedScript}}
	by := " by " + pod.Name + "\n"

	// The survivor's stand-in never had the call, so the worker that adopts it spends no attempt.
	r.awaits("a job whose worker was lost", first, object{"attempts": 1}, "held"+by)
	r.awaits("a job whose pod was lost too", leader, object{"attempts": 2}, "")
	r.awaits("a follower", r.accept("a follower", "main", spec("filed", "held", nil)), object{"attempts": 0, "cached": true, "log": []byte("note on held\n")}, "")
	r.awaits("a queued job", r.accept("a queued job", "main", spec("work", "queued", nil)), object{"attempts": 1}, "queued"+by)
	r.awaits("a queued HTTP job", r.accept("a queued HTTP job", "main", httpJob()), object{"attempts": 1, "http": object{"status": 200}}, httpAnswer)
	r.awaits("a delayed job", r.accept("a delayed job", "main", spec("work", "later", object{"delay": "2s"})), object{"attempts": 1}, "later"+by)
	r.finishes("a new job in the pod from before", "Run", spec("work", "new", nil), object{}, "new"+by)
}
