//go:build e2e

package images

import (
	"net/http"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/protocol/krm/folder"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

// imageScenarios are about finding and pulling an image. They hold on every backend.
var imageScenarios = []scenario[fleet]{
	{"an undeclared image runs as it was built", runsUndeclared},
	{"a KRM function with nothing else in its image", runsKRM},
	{"a range takes the highest version, for this platform", resolvesRanges},
	{"a name too long for Kubernetes", takesLongNames},
	{"bad images are refused and leave no pod", refusesBadImages},
	{"a private CA", trustsOnlyItsCA},
	{"credentials", usesCredentials},
	{"a pod fails in a registry outage", survivesOutage},
	{"the image is gone when the pool starts", reportsGoneImage},
	{"a tag moves while jobs wait", keepsDigests},
	{"an image rolls out, and rolls back with its waiting jobs", rollsOutAndBack},
}

func runsUndeclared(f fleet) {
	pinned := f.push(f.t, "plain:latest", imagekit.Spec{
		Entrypoint: []string{"sh", "-c"}, Cmd: []string{`echo "$(tr a-z A-Z) $GREETING $PWD $(id -u) $(env | grep -c -e TOKEN -e REDIS)"`},
		Env: []string{"GREETING=hi"}, WorkingDir: "/bin", User: "1234",
	})
	f.want("plain", "shout", "SHOUT hi /bin 1234 0")
	job := f.wantResult(f.submit(f.prefix+"/plain:latest", "again"), "AGAIN hi /bin 1234 0")
	if job.GetImage() != pinned {
		f.t.Errorf("the job has the image %q, want %q", job.GetImage(), pinned)
	}
	f.awaitPods(job.GetFunction(), 1) // both spellings share it

	// Root is not taken, and a definition's args take the place of Cmd.
	f.push(f.t, "root:v1", imagekit.Spec{Cmd: []string{"id", "-u"}})
	f.want("root:v1", "", "65532")
	f.define("other-args", "plain", `args: ["echo $GREETING '$(GREETING)'"]`, "env: [{name: GREETING, value: hello}]")
	f.want("other-args", "", "hello $(GREETING)")
}

func runsKRM(f fleet) {
	f.push(f.t, "set-team:v1.0.0", imagekit.Spec{Bare: true, Entrypoint: []string{"/set-team"}, Programs: map[string]string{"/set-team": bin("set-team")}})
	input := testkit.Must(testkit.Must(folder.Read(root + "/examples/package")).ResourceList(testkit.Must(krm.ConfigFromArgs([]string{"team=payments"}))))
	direct := tool{args: []string{bin("set-team")}}.feed(f.t, string(input))
	result := testkit.Must(f.client.Run(f.ctx, "set-team:v1.0.0", input))
	if strings.TrimSpace(string(result.Output)) != direct || len(result.Job.GetResults()) == 0 {
		f.t.Errorf("got %s with the results %v, want some results and\n%s", result.Output, result.Job.GetResults(), direct)
	}
}

func otherArch() string {
	if runtime.GOARCH == "s390x" {
		return "amd64"
	}
	return "s390x"
}

func resolvesRanges(f fleet) {
	for _, version := range []string{"v1.2.0", "v1.2.9", "v1.2.11-rc.1", "v1.3.0"} {
		f.push(f.t, "ranged:"+version, shell(version))
	}
	var index v1.ImageIndex = empty.Index
	for _, spec := range []imagekit.Spec{{Arch: otherArch(), Entrypoint: []string{"false"}}, shell("v1.2.10")} {
		image := imagekit.Build(f.t, spec)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: testkit.Must(image.ConfigFile()).Platform()}})
	}
	testkit.Check(f.t, remote.WriteIndex(testkit.Must(name.NewTag(f.prefix+"/ranged:v1.2.10", name.Insecure)), index))

	f.want("ranged:~1.2", "echo $SAYS", "v1.2.10")
	f.refused("ranged:>=2", codes.NotFound, "ranged", ">=2")
}

func takesLongNames(f fleet) {
	long := strings.Repeat("long_name.", 12) + "x:" + strings.Repeat("T", 100)
	f.push(f.t, long, shell("long"))
	f.want(long, "echo $SAYS", "long")
	function := strings.Repeat("long-name.", 24) + "x"
	f.define(function, long)
	f.want(function, "echo $SAYS", "long")
	f.awaitPods(function, 1)
}

func refusesBadImages(f fleet) {
	f.push(f.t, "bad/tagged:v1", shell(""))
	f.push(f.t, "bad/silent:v1", imagekit.Spec{})
	f.push(f.t, "bad/foreign:v1", imagekit.Spec{Arch: otherArch(), Cmd: []string{"true"}})
	f.push(f.t, "bad/hollow:v1", imagekit.Spec{Entrypoint: []string{"/missing"}})
	bad := f.prefix + "/bad/"

	f.refused("Bad Name:v1", codes.InvalidArgument, "Bad Name:v1", "lower case")
	f.refused("nobody", codes.NotFound, `no function is named "nobody"`, f.prefix+"/nobody")
	f.refused(bad+"missing:v1", codes.NotFound, bad+"missing")
	f.refused(bad+"tagged:v2", codes.NotFound, bad+"tagged", "v2")
	f.refused(bad+"silent:v1", codes.FailedPrecondition, bad+"silent:v1", "no command", "spec.command")
	f.refused(bad+"foreign:v1", codes.FailedPrecondition, bad+"foreign:v1", otherArch(), "build it for linux/"+runtime.GOARCH)
	f.refused(imagekit.Registry(f.t)+"/elsewhere:v1", codes.PermissionDenied, "elsewhere:v1", "--allow-image")
	f.fails(bad+"hollow:v1", "", fnfleetv1.ReasonInvalidCommand, "/missing", bad+"hollow", "spec.command", "define a function")
	for _, image := range []string{"missing:v1", "tagged:v2", "silent:v1", "foreign:v1", "hollow:v1"} {
		f.awaitPods(bad+image, 0)
	}

	f.define("spoken", bad+"silent:v1", "command: [echo, fixed]")
	f.want("spoken", "", "fixed")
}

func trustsOnlyItsCA(f fleet) {
	trusted, _ := f.pushTo(f.t, f.trusted, shell("trusted"))
	f.want(trusted, "echo $SAYS", "trusted")
	untrusted, _ := f.pushTo(f.t, f.untrusted, shell("untrusted"))
	f.refused(untrusted, codes.FailedPrecondition, f.untrusted.name, "--registry-ca")
}

func usesCredentials(f fleet) {
	private, pinned := f.pushTo(f.t, f.private, shell("private"))
	f.want(private, "echo $SAYS", "private")
	locked, _ := f.pushTo(f.t, f.locked, shell("locked"))
	f.refused(locked, codes.PermissionDenied, locked, "--docker-config", "imagePullSecrets")
	f.awaitPods(locked, 0)
	mentions(f.t, f.submit(private, "").GetImage(), pinned)
}

func survivesOutage(f fleet) {
	known, _ := f.pushTo(f.t, f.flaky, shell("known"))
	unpulled, _ := f.pushTo(f.t, f.flaky, shell("unpulled"))
	unknown, _ := f.pushTo(f.t, f.flaky, shell("unknown"))
	f.define("known", known)
	f.define("unpulled", unpulled)
	f.want("known", "echo $SAYS", "known")

	f.flaky.status.Store(http.StatusServiceUnavailable)
	f.refused(unknown, codes.Unavailable, f.flaky.name)
	// The machine has the image, so not even a new pod needs the registry.
	lost := f.awaitPods("known", 1)[0]
	f.kill(f.t, lost)
	await(f.t, "another pod answers", func() bool { return f.call("known", "echo $FNFLEET_POD") != lost })
	f.fails("unpulled", "", fnfleetv1.ReasonImagePullFailed, strings.TrimSuffix(unpulled, ":v1"), "503")
	asyncJob := f.submit("unpulled", "echo $SAYS")

	f.flaky.status.Store(0)
	f.wantResult(asyncJob, "unpulled")
	f.want("unpulled", "echo $SAYS", "unpulled")
}

func reportsGoneImage(f fleet) {
	tagged, pinned := f.pushTo(f.t, f.fickle, shell("gone"))
	f.define("gone", pinned) // the fleet never asks about a digest again
	f.define("untagged", tagged)
	f.fickle.status.Store(http.StatusNotFound)

	job := f.submit("gone", "")
	_, err := f.client.Wait(f.ctx, job.GetId())
	message := f.failed(err, fnfleetv1.ReasonImagePullFailed, pinned, "push it again").GetError().GetMessage()
	f.awaitPods("gone", 0)
	if later := testkit.Must(f.client.Get(f.ctx, job.GetId())).GetError().GetMessage(); later != message {
		f.t.Errorf("with the pod gone, the job says %q", later)
	}
	await(f.t, "the tag is known to be gone", func() bool {
		_, err := f.client.Run(f.ctx, "untagged", nil)
		return status.Code(err) == codes.NotFound
	})
}

func keepsDigests(f fleet) {
	f.defineShell("moving", "pods: {max: 1, concurrency: 1}")
	g := f.newBarrier()
	accepted := []*fnfleetv1.Job{f.submit("moving", g.command+"; echo $SAYS"), f.submit("moving", "echo $SAYS"), f.submit("moving", "echo $SAYS")}
	g.awaitCall(f.t)

	moved := f.push(f.t, "moving:v1", shell("second"))
	var late *fnfleetv1.Job
	await(f.t, "new jobs get the new digest", func() bool {
		if late = f.submit("moving", "echo $SAYS"); late.GetImage() != moved {
			accepted = append(accepted, late)
		}
		return late.GetImage() == moved
	})
	g.open() // the function may have one pod, whatever its digest
	f.wantResult(late, "second")
	for _, job := range accepted {
		f.wantResult(job, "first")
	}
	f.wantResult(f.submit("moving", "echo $SAYS"), "second")
	f.awaitPods("moving", 1)
}

func rollsOutAndBack(f fleet) {
	first := f.push(f.t, "released:v1", shell("first"))
	f.push(f.t, "released:v2", shell("second"))
	f.define("released", "released:v1", "pods: {max: 2}")
	f.want("released", "echo $SAYS", "first")
	f.define("released", "released:v2", "pods: {max: 2}", "rollout: {steps: [{percent: 50}]}")
	f.awaitAnswer("released", "echo $SAYS", "second")
	f.awaitAnswer("released", "echo $SAYS", "first")
	testkit.Must(f.client.Promote(f.ctx, "released"))

	f.push(f.t, "released:v1", shell("overwritten")) // a revision runs its digest, whatever its tag means now
	testkit.Must(f.client.API().Pause(f.ctx, &fnfleetv1.PauseRequest{Function: "released"}))
	waiting := f.submit("released", "echo $SAYS")
	testkit.Must(f.client.Rollback(f.ctx, "released", 0))
	testkit.Must(f.client.API().Resume(f.ctx, &fnfleetv1.ResumeRequest{Function: "released"}))
	if job := f.wantResult(waiting, "first"); job.GetRevision() != 1 || job.GetImage() != first {
		f.t.Errorf("the job that moved is %v", job)
	}
}
