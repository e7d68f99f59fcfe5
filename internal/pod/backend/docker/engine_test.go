//go:build e2e

package docker

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/backend/backendtest"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

// open returns a backend of the engine that is set aside for tests, and of a new fleet unless cfg names one.
func open(t *testing.T, cfg Config) *Backend {
	t.Helper()
	if os.Getenv("DOCKER_HOST") == "" {
		t.Fatal("this test needs a Docker engine; set DOCKER_HOST to one that it may fill with containers")
	}
	imagekit.Registry(t)
	if cfg.Fleet == "" {
		cfg.Fleet = backendtest.NewName()
	}
	if cfg.Agent == nil {
		cfg.Agent = []string{imagekit.Agent(t)}
	}
	cfg.Log = testkit.Log(t)
	b, err := Open(t.Context(), cfg)
	testkit.Check(t, err)
	t.Cleanup(b.Close)
	return b
}

func push(t *testing.T, spec imagekit.Spec) string {
	t.Helper()
	return imagekit.Push(t, imagekit.Registry(t)+"/docker-backend:test", spec)
}

// start runs a script in a pod of the plain image.
func start(t *testing.T, b *Backend, settings, script string) backend.Pod {
	t.Helper()
	return backendtest.Start(t, b, poolOf(pool.Container{Image: push(t, imagekit.Spec{}), Settings: settingsOf(t, settings)}, "sh", "-c", script))
}

// load gives the engine an image that no registry has, as docker build would.
func load(t *testing.T, b *Backend, ref image.Reference, img v1.Image) {
	t.Helper()
	var archive bytes.Buffer
	testkit.Check(t, tarball.Write(testkit.Must(name.NewTag(ref.String())), img, &archive))
	progress := testkit.Must(b.engine.ImageLoad(t.Context(), &archive))
	_, _ = io.Copy(io.Discard, progress)
	_ = progress.Close()
	id := testkit.Must(b.engine.ImageInspect(t.Context(), ref.String())).ID
	t.Cleanup(func() {
		_, _ = b.engine.ImageRemove(context.WithoutCancel(t.Context()), id, client.ImageRemoveOptions{Force: true})
	})
}

func wantOutput(t *testing.T, pod backend.Pod, want string) {
	t.Helper()
	got, err := backendtest.Call(t.Context(), pod, "")
	testkit.Check(t, err)
	wantEqual(t, "output", got, want)
}

func inspect(t *testing.T, b *Backend, pod backend.Pod) *container.InspectResponse {
	t.Helper()
	return testkit.Must(b.inspect(t.Context(), pod.Name))
}

func awaitNoVolumes(t *testing.T, b *Backend, c *container.InspectResponse) {
	t.Helper()
	if len(c.Mounts) == 0 {
		t.Fatal("the container had no volume")
	}
	for _, m := range c.Mounts {
		testkit.Eventually(t, "the volume at "+m.Destination+" is gone", func() bool {
			_, err := b.engine.VolumeInspect(t.Context(), m.Name, client.VolumeInspectOptions{})
			return errdefs.IsNotFound(err)
		})
	}
}

func runSuite(t *testing.T, network string) {
	t.Helper()
	pinned := push(t, imagekit.Spec{})
	backendtest.Run(t, backendtest.Harness{
		Open: func(t *testing.T, fleet string) backend.Backend {
			t.Helper()
			return open(t, Config{Fleet: fleet, Network: network})
		},
		Pool: func(script string) *pool.Pool { return poolOf(pool.Container{Image: pinned}, "sh", "-c", script) },
		Kill: func(t *testing.T, fleet string, pod backend.Pod) {
			t.Helper()
			b := open(t, Config{Fleet: fleet})
			testkit.Must(b.engine.ContainerKill(t.Context(), b.containerName(pod.Name), client.ContainerKillOptions{}))
		},
	})
}

func TestSuiteWithPublishedPorts(t *testing.T) { runSuite(t, "") }

func TestSuiteInANetwork(t *testing.T) {
	b, network := open(t, Config{}), backendtest.NewName()
	_, err := Open(t.Context(), Config{Network: network})
	wantError(t, err, "no network "+network, "--docker-network")
	_, err = Open(t.Context(), Config{Network: "none"})
	wantError(t, err, "no address", "--docker-network")

	id := testkit.Must(b.engine.NetworkCreate(t.Context(), network, client.NetworkCreateOptions{})).ID
	t.Cleanup(func() {
		testkit.Must(b.engine.NetworkRemove(context.WithoutCancel(t.Context()), id, client.NetworkRemoveOptions{}))
	})
	runSuite(t, id)
}

func TestConfinement(t *testing.T) {
	b := open(t, Config{})
	pod := start(t, b, `
resources: {limits: {memory: 128Mi, cpu: 1000}, requests: {memory: 32Mi, cpu: 500m}}
podSecurityContext: {runAsGroup: 5, supplementalGroups: [7]}
securityContext: {readOnlyRootFilesystem: true}`,
		`id -u; id -G; stat -c '%u %a' /.fnfleet /.fnfleet/*; touch /tmp/a 2>&1; awk '/^(CapBnd|NoNewPrivs)/ {print $2}' /proc/self/status`)
	wantOutput(t, pod, "65532\n5 7\n0 755\n0 755\ntouch: /tmp/a: Read-only file system\n0000000000000000\n1\n")

	host := inspect(t, b, pod).HostConfig
	wantEqual(t, "limits", []int64{host.Memory, host.MemoryReservation, host.NanoCPUs, host.CPUShares, *host.PidsLimit},
		[]int64{128 << 20, 32 << 20, int64(b.cpus) * 1e9, 512, pidsLimit})
	if host.MemorySwap != host.Memory && host.MemorySwap != -1 { // where the kernel cannot limit swap
		t.Errorf("memory with swap is limited to %d, want %d", host.MemorySwap, host.Memory)
	}
	if !strings.HasPrefix(pod.Address, "127.0.0.1:") {
		t.Errorf("the agent is published at %s, want the loopback address", pod.Address)
	}
}

func TestImageWithNoShell(t *testing.T) {
	pinned := push(t, imagekit.Spec{Bare: true, Programs: map[string]string{"/cat": "/bin/cat"}})
	backendtest.WantEcho(t, backendtest.Start(t, open(t, Config{}), poolOf(pool.Container{Image: pinned}, "/cat")))
}

func TestWhatAPodInherits(t *testing.T) {
	b, ref := open(t, Config{}), image.Reference{Repository: backendtest.NewName(), Tag: "latest"}
	load(t, b, ref, testkit.Must(mutate.Config(imagekit.Build(t, imagekit.Spec{}), v1.Config{
		Cmd: []string{"--nonsense"}, Env: []string{"PATH=/bin", "COLOR=red"}, WorkingDir: "/tmp", Volumes: map[string]struct{}{"/data": {}},
		Healthcheck: &v1.HealthConfig{Test: []string{"CMD", "false"}},
		Labels:      map[string]string{"com.docker.compose.project": ref.Repository, backend.LabelFleet: b.cfg.Fleet, backend.LabelPod: "other"},
	})))
	id := testkit.Must(b.engine.ImageInspect(t.Context(), ref.String())).ID
	pod := backendtest.Start(t, b, poolOf(pool.Container{Image: id}, "sh", "-c", "echo $COLOR $PWD"))
	wantOutput(t, pod, "red /tmp\n")
	c := inspect(t, b, pod)
	if c.State.Health != nil || len(c.Config.Cmd) > 0 || c.Config.Labels["com.docker.compose.project"] != "" {
		t.Errorf("got health %v and config %+v, want none of the image's health check, command and project", c.State.Health, c.Config)
	}

	// Someone's own container of that image has the fleet's label, and is no pod.
	theirs := testkit.Must(b.engine.ContainerCreate(t.Context(), client.ContainerCreateOptions{Image: id})).ID
	wantEqual(t, "pods", testkit.Must(b.List(t.Context())), []backend.Pod{pod})
	testkit.Must(b.engine.ContainerRemove(t.Context(), theirs, client.ContainerRemoveOptions{RemoveVolumes: true}))

	var deleting sync.WaitGroup
	for range 3 {
		deleting.Go(func() {
			if err := b.Delete(t.Context(), pod.Name); err != nil {
				t.Error(err)
			} else if left, err := b.inspect(t.Context(), pod.Name); left != nil || err != nil {
				t.Errorf("Delete returned before the container was gone: %v", err)
			}
		})
	}
	deleting.Wait()
	awaitNoVolumes(t, b, c)
}

func TestLocalImageIsRebuilt(t *testing.T) {
	b, ref := open(t, Config{}), image.Reference{Repository: backendtest.NewName(), Tag: "v1"}
	if _, err := b.Local(t.Context(), ref); !errors.Is(err, image.ErrNotFound) {
		t.Fatalf("got error %v, want none found", err)
	}
	var found image.Image
	for _, build := range []string{"first", "second"} {
		load(t, b, ref, imagekit.Build(t, imagekit.Spec{Entrypoint: []string{"echo"}, Cmd: []string{build}, User: "7"}))
		before := found.Pinned
		testkit.Eventually(t, "the "+build+" build is seen", func() bool {
			found, _ = b.Local(t.Context(), ref)
			return found.Pinned != before
		})
		wantEqual(t, "image", found, image.Image{Name: ref.String(), Pinned: found.Pinned, Entrypoint: []string{"echo"}, Cmd: []string{build}, User: "7"})
	}
	wantOutput(t, backendtest.Start(t, b, poolOf(pool.Container{Image: found.Pinned}, "echo", "hello")), "hello\n")
	spelled := testkit.Must(b.Local(t.Context(), image.Reference{Repository: "index.docker.io/library/" + ref.Repository, Tag: ref.Tag}))
	wantEqual(t, "the id under another spelling", spelled.Pinned, found.Pinned)

	ref.Tag = "foreign"
	load(t, b, ref, imagekit.Build(t, imagekit.Spec{Arch: "s390x", Bare: true}))
	_, err := b.Local(t.Context(), ref)
	if wantError(t, err, ref.String(), "linux/s390x", "--platform "+b.platform()); !errors.Is(err, image.ErrUnusable) {
		t.Errorf("got error %v, want an unusable image", err)
	}
}

func TestMissingImage(t *testing.T) {
	b, digest := open(t, Config{}), "sha256:"+strings.Repeat("0", 64)
	for pinned, fix := range map[string]string{imagekit.Registry(t) + "/none@" + digest: "push it again", digest: "build it again"} {
		_, err := b.Create(t.Context(), poolOf(pool.Container{Image: pinned}), backendtest.NewName(), "secret")
		wantPullFailure(t, err, pinned, fix)
	}
}

func TestUnknownRuntime(t *testing.T) {
	p := poolOf(pool.Container{Image: push(t, imagekit.Spec{}), Settings: settingsOf(t, "runtimeClassName: none-such")})
	_, err := open(t, Config{}).Create(t.Context(), p, backendtest.NewName(), "secret")
	if fault, ok := errors.AsType[*problem.Error](err); !ok || !fault.Permanent {
		t.Errorf("got error %#v, want a permanent fault", err)
	}
	wantError(t, err, "none-such")
}

func TestStatesBeforeAndAfterRunning(t *testing.T) {
	b, pod := open(t, Config{}), backendtest.NewName()
	p := poolOf(pool.Container{Image: push(t, imagekit.Spec{})})
	testkit.Must(b.ensureImage(t.Context(), p.Spec.Image()))
	defer func() { testkit.Check(t, b.Delete(t.Context(), pod)) }()

	testkit.Must(b.create(t.Context(), b.containerOf(p, pod, "secret", nil)))
	created := backend.Pod{Name: pod, Function: "test", Pool: p.ID, Secret: "secret"}
	wantEqual(t, "pod", testkit.Must(b.Get(t.Context(), pod)), created)
	wantEqual(t, "pods", testkit.Must(b.List(t.Context())), []backend.Pod{created})
	testkit.Check(t, b.Delete(t.Context(), pod))

	began := time.Now()
	testkit.Must(b.Create(t.Context(), p, pod, ""))
	t.Log("Create took", time.Since(began))
	exited := backendtest.AwaitExit(t, b, pod)
	wantError(t, exited.Exit, "code 1: ", agent.TokenVariable+" is not set")
	wantEqual(t, "pods", testkit.Must(b.List(t.Context())), []backend.Pod{exited})
}

func TestFunctionRunsOutOfMemory(t *testing.T) {
	pod := start(t, open(t, Config{}), "resources: {limits: {memory: 96Mi}}", "exec dd if=/dev/zero of=/dev/null bs=512M count=1")
	conn := testkit.Must(agent.Dial(pod.Address, agent.TLSPrefix+pod.Secret))
	defer func() { _ = conn.Close() }()
	resp, err := agentpb.NewAgentClient(conn).Call(t.Context(), &agentpb.CallRequest{Timeout: durationpb.New(testkit.WaitTimeout), MaxOutput: 1, Slots: 1})
	if resp.GetEnding() != agentpb.Ending_ENDING_OUT_OF_MEMORY {
		t.Errorf("got %v, %v; want it out of memory", resp, err)
	}
}

func TestAgentRunsOutOfMemory(t *testing.T) {
	b := open(t, Config{})
	// Files in memory belong to no process, so the kernel ends the largest.
	pod := start(t, b, "resources: {limits: {memory: 32Mi}}", "while :; do cat /dev/zero >>/dev/shm/a; done")
	_, _ = backendtest.Call(t.Context(), pod, "")
	wantEqual(t, "reason", backendtest.AwaitExit(t, b, pod.Name).Exit.Reason.Public(), fnfleetv1.ReasonOutOfMemory)
}

func TestOrphansAreReaped(t *testing.T) {
	pod := start(t, open(t, Config{}), "", `
if [ "$(cat)" = orphan ]; then (sleep 600 >/dev/null 2>&1 & echo $! >/tmp/pid); kill $(cat /tmp/pid) && cat /tmp/pid; else test -d /proc/$(cat /tmp/pid) || echo gone; fi`)
	if pid, err := backendtest.Call(t.Context(), pod, "orphan"); err != nil || pid == "" {
		t.Fatalf("got %q, %v; want a process id", pid, err)
	}
	testkit.Eventually(t, "the orphan is reaped", func() bool { return testkit.Must(backendtest.Call(t.Context(), pod, "")) == "gone\n" })
}

func TestTetheredPods(t *testing.T) {
	b := open(t, Config{Tethered: true})
	deleted := start(t, b, "", "cat")
	testkit.Check(t, b.Delete(t.Context(), deleted.Name))
	testkit.Eventually(t, "a deleted pod's connection is closed", func() bool {
		var stacks strings.Builder
		testkit.Check(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		return !strings.Contains(stacks.String(), ").tether.")
	})

	pod := start(t, b, "", "cat")
	backendtest.WantEcho(t, pod)
	c := inspect(t, b, pod)
	b.Close()
	witness := open(t, Config{Fleet: b.cfg.Fleet})
	testkit.Eventually(t, "the pod is gone", func() bool { return len(testkit.Must(witness.List(t.Context()))) == 0 })
	awaitNoVolumes(t, witness, c)
}
