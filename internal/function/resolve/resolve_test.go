package resolve_test

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/registry"
	"go.uber.org/goleak"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fakeBackend has one local image, and one input whose version a test sets.
type fakeBackend struct{ version string }

func (b *fakeBackend) Prepare(c *pool.Container) error {
	c.Platform, c.Inputs = "linux/amd64", map[string]string{"Secret/a": b.version}
	return nil
}

func (*fakeBackend) Local(_ context.Context, ref image.Reference) (image.Image, error) {
	if ref.String() != "mine:latest" {
		return image.Image{}, image.ErrNotFound
	}
	return image.Image{Name: ref.String(), Pinned: "sha256:local", Cmd: []string{"cat"}}, nil
}

func (*fakeBackend) Keychains(context.Context, *v1alpha1.PodSettings) ([]authn.Keychain, error) {
	return nil, nil
}

type fixture struct {
	*resolve.Resolver
	t            *testing.T
	backend      *fakeBackend
	registry     *httptest.Server
	prefix       string
	dockerConfig string
}

func newFixture(t *testing.T) fixture {
	t.Helper()
	f := fixture{t: t, backend: &fakeBackend{}, registry: httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))}
	t.Cleanup(f.registry.Close)
	host, config, rdb := f.registry.Listener.Addr().String(), filepath.Join(t.TempDir(), "config.json"), testkit.Redis(t)
	t.Setenv("REGISTRY", host)
	testkit.Check(t, os.WriteFile(config, []byte("{}"), 0o600))
	registries := testkit.Must(image.NewRegistries(image.RegistryConfig{DockerConfig: config, PlainHTTP: []string{host}}))
	pins := testkit.Must(image.OpenPins(t.Context(), image.PinsConfig{Redis: rdb, Fleet: "test", Registries: registries}))
	t.Cleanup(pins.Close)
	f.prefix, f.dockerConfig = host+"/fn", config
	f.Resolver = &resolve.Resolver{Catalog: catalog.New(rdb, "test"), Backend: f.backend, Pins: pins, Names: image.Names{DefaultPrefix: f.prefix}}
	return f
}

func (f fixture) push(name string, entrypoint, cmd []string) {
	imagekit.Push(f.t, f.prefix+"/"+name, imagekit.Spec{Bare: true, Arch: "amd64", Entrypoint: entrypoint, Cmd: cmd})
}

func (f fixture) define(name, spec string) {
	parsed := testkit.Must(definition.Parse([]byte("{apiVersion: fnfleet.dev/v1alpha1, kind: Function, metadata: {name: " + name + "}, spec: {" + spec + "}}")))
	testkit.Must(f.Catalog.Put(f.t.Context(), parsed))
}

func (f fixture) pool(name, input string) *pool.Pool {
	f.t.Helper()
	p, err := f.ForJob(f.t.Context(), resolve.Job{Name: name, Input: []byte(input)})
	testkit.Check(f.t, err)
	return p
}

func TestCommand(t *testing.T) {
	f := newFixture(t)
	f.push("both", []string{"entry", "-e"}, []string{"cmd"})
	f.push("cmd", nil, []string{"cmd", "-c"})
	f.push("cleared", []string{""}, []string{"cmd"})
	for spec, want := range map[string]string{
		"image: both":                            "entry -e cmd",
		"image: cmd":                             "cmd -c",
		"image: cleared":                         "cmd",
		"image: both, args: [arg]":               "entry -e arg",
		"image: cmd, args: [arg]":                "arg",
		"image: both, command: [own]":            "own",
		"image: both, command: [own], args: [a]": "own a",
	} {
		f.define("fn", spec)
		if diff := cmp.Diff(strings.Fields(want), f.pool("fn", "").Spec.Command); diff != "" {
			t.Errorf("%s (-want +got):\n%s", spec, diff)
		}
	}
}

func TestWhatANameMeans(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"plain:latest", "plain:v1.2.3", "replaced:v1.0.0", "replaced:v2.0.0", "mine:latest", "mine:v1"} {
		f.push(name, nil, []string{"cat"})
	}
	f.define("stand-in", "command: [cat], matches: [{image: '"+f.prefix+"/replaced', versions: '1'}]")
	for name, want := range map[string]string{
		"plain":                   f.prefix + "/plain:latest",
		f.prefix + "/plain":       f.prefix + "/plain:latest",
		"plain:~1.2":              f.prefix + "/plain:v1.2.3",
		"replaced:v1.5.0":         "stand-in",
		"replaced:<2":             "stand-in",
		f.prefix + "/replaced:^2": f.prefix + "/replaced:v2.0.0",
		"mine":                    "mine:latest",
		"mine:v1":                 f.prefix + "/mine:v1",
	} {
		if got := f.pool(name, "").Spec.Function; got != want {
			t.Errorf("%s means %s, want %s", name, got, want)
		}
	}

	// The allow-list holds for what is there already, too.
	f.Names.Allowed = []string{f.prefix + "/plain"}
	f.define("defined", "image: mine")
	for _, name := range []string{"mine:latest", "defined"} {
		if _, err := f.ForJob(t.Context(), resolve.Job{Name: name}); !errors.Is(err, image.ErrNotAllowed) {
			t.Errorf("%s: got %v, want a refusal", name, err)
		}
	}
}

func TestAnUndeclaredImageSpeaksWhatItIsGiven(t *testing.T) {
	f := newFixture(t)
	for input, want := range map[string]v1alpha1.Protocol{
		"apiVersion: config.kubernetes.io/v1\r\nkind: ResourceList\r\n": v1alpha1.ProtocolKRM,
		`{"items":[],"kind":"ResourceList"}`:                            v1alpha1.ProtocolKRM,
		"{'kind' : 'ResourceList'}":                                     v1alpha1.ProtocolKRM,
		"a ResourceList is a kind of list":                              v1alpha1.ProtocolStdio,
		"":                                                              v1alpha1.ProtocolStdio,
	} {
		if got := f.pool("mine", input).Spec; got.Protocol != want || got.StartAhead != (want == v1alpha1.ProtocolKRM) {
			t.Errorf("%q: got %+v, want %s", input, got, want)
		}
	}
}

func TestCurrent(t *testing.T) {
	f := newFixture(t)
	f.push("a:v1", nil, []string{"cat"})
	f.define("defined", "image: 'a:v1'")
	pools := []*pool.Pool{f.pool("defined", ""), f.pool("a:v1", ""), f.pool("a:v1", "kind: ResourceList"), f.pool("mine", "")}
	want := func(when string, current, undecided bool, pools ...*pool.Pool) {
		t.Helper()
		for _, p := range pools {
			if got, unsure := f.Current(t.Context(), f.Catalog.Current(), p.Spec.Function, p.ID); (got != nil) != current || unsure != undecided {
				t.Errorf("%s, %s: got %v and undecided %t; want it current: %t", when, p.Spec.Function, got, unsure, current)
			}
		}
	}
	want("at first", true, false, pools...)
	f.registry.Close()
	want("in an outage", true, false, pools...)
	f.backend.version = "2"
	want("after an input changed", false, false, pools...)
	f.define("defined", "image: 'a:v2'")
	want("with an image that cannot be looked up", false, true, pools[0])
	testkit.Check(t, f.Catalog.Delete(t.Context(), false, "defined"))
	want("once deleted", false, false, pools[0])
}

func TestWhatChangesOutsideADefinitionIsARevision(t *testing.T) {
	f := newFixture(t)
	f.push("a:v1", nil, []string{"good"})
	f.define("fn", "image: 'a:v1'")
	good := f.pool("fn", "")
	runs := func(when string, number int32, command string) {
		t.Helper()
		if p := f.pool("fn", ""); p.Number != number || p.Spec.Command[0] != command {
			t.Fatalf("%s, a job goes to %+v", when, p)
		}
	}
	moveTag := func(command string) {
		f.push("a:v1", nil, []string{command})
		registries := testkit.Must(image.NewRegistries(image.RegistryConfig{PlainHTTP: []string{f.registry.Listener.Addr().String()}, DockerConfig: f.dockerConfig}))
		f.Pins = testkit.Must(image.OpenPins(t.Context(), image.PinsConfig{Redis: testkit.Redis(t), Fleet: command, Registries: registries}))
		t.Cleanup(f.Pins.Close)
		testkit.Eventually(t, "the tag is looked up", func() bool {
			_, err := f.Latest(t.Context(), f.Catalog.Current().ByName("fn"))
			return err == nil
		})
	}
	moveTag("bad")
	runs("once the tag has moved", 2, "bad")
	testkit.Must(f.Catalog.Change(t.Context(), f.Catalog.Current().ByName("fn"), func(d *catalog.Draft) error {
		d.Revert(d.Find(good.Number), "RolledBack", "")
		return nil
	}))
	f.backend.version = "2"
	runs("after a rollback, and with a Secret rotated", 1, "good")
	moveTag("mended")
	runs("once the tag has moved again", 3, "mended")

	f.registry.Close()
	f.define("fn", "image: 'a:v2', rollout: {steps: [{percent: 100}]}")
	runs("with a canary whose image cannot be had", 3, "mended")
}

func TestWithNoBackendForImages(t *testing.T) {
	f := newFixture(t)
	f.Backend, f.Pins = nil, nil
	f.define("defined", "image: plain")
	if _, err := f.ForJob(t.Context(), resolve.Job{Name: "defined"}); !errors.Is(err, image.ErrUnusable) || !strings.Contains(err.Error(), "--backend docker") {
		t.Errorf("a function with an image: got %v", err)
	}
	if _, err := f.ForJob(t.Context(), resolve.Job{Name: "plain:v1"}); !errors.Is(err, catalog.ErrUnknown) {
		t.Errorf("an image: got %v", err)
	}
}

func TestAnUnnamedResolverLeavesTheFunctionOutOfItsErrors(t *testing.T) {
	f := newFixture(t)
	f.Backend, f.Pins = nil, nil
	for _, c := range []struct{ spec, named, unnamed string }{
		{"image: plain", "function fn has the image plain", "it has the image plain"},
		{"mounts: [{path: /s, secret: s}]", "function fn: spec.mounts needs", "spec.mounts needs"},
	} {
		f.define("fn", "runtime: nodejs, source: {inline: {handler.js: code}}, "+c.spec)
		entry := f.Catalog.Current().ByName("fn")
		for want, r := range map[string]*resolve.Resolver{c.named: f.Resolver, c.unnamed: f.Unnamed()} {
			if err := r.CanRun(t.Context(), entry); !errors.Is(err, image.ErrUnusable) || !strings.HasPrefix(err.Error(), want) {
				t.Errorf("got %v, want an unusable image and %q", err, want)
			}
		}
	}
}

// A release that changes this id replaces the pods of every image, in every fleet.
func TestGoldenPool(t *testing.T) {
	f := newFixture(t)
	f.define("fn", `image: mine, env: [{name: A, value: a}, {name: B, valueFrom: {secretKeyRef: {name: a, key: b}}}],
		resources: {limits: {cpu: 1000m, memory: 1Gi}}, mounts: [{path: /a, secret: a}], securityContext: {runAsUser: 5}, tolerations: [{operator: Exists}]`)
	if got := f.pool("fn", ""); got.ID != "b7be4b1e9a3e74e6" {
		t.Errorf("got the id %s for %+v", got.ID, got.Spec.Container)
	}
}

func TestAProfileShapesTheImagesThatItMatches(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"a:v1.0.0", "a:v2.0.0", "b:v1", "c:v1"} {
		f.push(name, nil, []string{"cat"})
	}
	plain := f.pool("c:v1", "")
	f.define("every", "matches: [{image: '*'}], pods: {max: 1}")
	f.define("by-name", "matches: [{image: '*/a'}, {image: '*/b'}], pods: {max: 2}, protocol: krm")
	f.define("exact", "matches: [{image: '"+f.prefix+"/a', versions: ^2}], pods: {max: 3}")
	for name, want := range map[string]int32{"c:v1": 1, "b:v1": 2, "a:v1.0.0": 2, "a:v2.0.0": 3, "a:>=1": 3, f.prefix + "/a:<2": 2} {
		p := f.pool(name, "")
		if p.Limits.MaxPods != want || (p.Spec.Protocol == v1alpha1.ProtocolKRM) != (want == 2) {
			t.Errorf("%s: got %+v, want at most %d pods", name, p, want)
		}
		if current, _ := f.Current(t.Context(), f.Catalog.Current(), p.Spec.Function, p.ID); current == nil {
			t.Errorf("%s: its pool counts as superseded", name)
		}
	}
	if _, err := f.ForJob(t.Context(), resolve.Job{Name: "every"}); err == nil || !strings.Contains(err.Error(), "is a profile") {
		t.Errorf("a call to a profile: got %v", err)
	}
	testkit.Check(t, f.Catalog.Delete(t.Context(), false, "every"))
	if got := f.pool("c:v1", ""); got.Limits != plain.Limits {
		t.Errorf("with no profile, got the limits %+v, want %+v", got.Limits, plain.Limits)
	}
}

func TestAScriptThatNeedsMoreRunsInTheRealImage(t *testing.T) {
	script := func(module string) string {
		return `{apiVersion: config.kubernetes.io/v1, kind: ResourceList, items: [], functionConfig:
  {apiVersion: fn.kpt.dev/v1alpha1, kind: StarlarkRun, metadata: {name: a}, source: "load('` + module + `', 'x')"}}`
	}
	f := newFixture(t)
	f.push("starlark:v0.5.0", nil, []string{"cat"})
	f.push("starlark:v0.9.0", nil, []string{"cat"})
	for _, name := range []string{"starlark", "starlark:v0.5.0"} {
		if got := f.pool(name, script("encoding/json.star")).Spec; got.Builtin != "starlark" {
			t.Errorf("%s with a module that is built in: got %+v", name, got)
		}
		if got := f.pool(name, script("xlsx.star")).Spec; got.Function != f.prefix+"/starlark:v0.5.0" {
			t.Errorf("%s with a module of the image's: got %+v", name, got)
		}
	}

	f.Backend, f.Pins = nil, nil
	for _, name := range []string{"starlark", "starlark:v0.5.0"} {
		if got := f.pool(name, script("xlsx.star")).Spec; got.Builtin != "starlark" {
			t.Errorf("%s with no backend for images: got %+v", name, got)
		}
	}
}

func TestABuildAsksForProcessorTime(t *testing.T) {
	f := newFixture(t)
	for resources, want := range map[string]string{
		"{}":                        "250m 0",
		"{requests: {memory: 1Gi}}": "250m 1Gi",
		"{requests: {cpu: 20m}}":    "20m 0",
		"{limits: {cpu: 100m}}":     "100m 0",
		"{limits: {cpu: 2}}":        "250m 0",
	} {
		f.define("built", "runtime: nodejs, image: mine, source: {inline: {a.js: ''}}, build: {command: [make], resources: "+resources+"}")
		entry := testkit.Must(f.Catalog.Refresh(t.Context())).ByName("built")
		requests := testkit.Must(f.Build(t.Context(), entry, nil)).Spec.Container.Settings.Resources.Requests
		if got := requests.Cpu().String() + " " + requests.Memory().String(); got != want {
			t.Errorf("with %s it requests %s, want %s", resources, got, want)
		}
	}
}
