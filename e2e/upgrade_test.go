//go:build e2e

package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/pod/backend/backendtest"
	"github.com/fnfleet/fnfleet/internal/pod/backend/process"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const (
	fixtures = "testdata/upgrade"
	noKeys   = "FNFLEET_SEAL_KEYS="
)

var recordAs = flag.String("record", "", "keep what today's binaries store as the fixture of this `release`")

// fixture is what one release stored, and what every later one must make of it. It is never edited.
type fixture struct {
	Recorded time.Time `json:"recorded"`
	// Files go into the test's folder, which is $DIR.
	Files map[string]string `json:"files"`
	// Settings are every role's, and Dispatchers holds the further ones of each dispatcher.
	Settings    []string            `json:"settings"`
	Dispatchers map[string][]string `json:"dispatchers"`
	// Survivor is the one pod that outlives the upgrade.
	Survivor survivor `json:"survivor"`
	// Opens are the calls to make while only dispatchers run. Ends are those to make once a worker and a scheduler run too.
	Opens []exchange `json:"opens"`
	Ends  []exchange `json:"ends"`
}

type survivor struct {
	Name    string   `json:"name"`
	Pool    string   `json:"pool"`
	Address string   `json:"address"`
	Secret  string   `json:"secret"`
	Command []string `json:"command"`
}

// exchange is a call of the API. Its answer may have more than is written here.
type exchange struct {
	About   string `json:"about"`
	Via     string `json:"via"`
	Token   string `json:"token,omitempty"`
	Method  string `json:"method"`
	Request any    `json:"request"`
	Answer  any    `json:"answer"`
}

func TestUpgrade(t *testing.T) {
	releases, err := os.ReadDir(fixtures)
	if len(releases) == 0 {
		t.Fatalf("%s has no recorded fixture, so no upgrade would be tested (%v)", fixtures, err)
	}
	for _, release := range releases {
		t.Run(release.Name(), func(t *testing.T) {
			dir := filepath.Join(fixtures, release.Name())
			newCluster(t).upgrade(string(testkit.Must(os.ReadFile(dir+"/fleet.json"))), string(testkit.Must(os.ReadFile(dir+"/redis.txt"))), false)
		})
	}
	for suffix, settings := range map[string][]string{"": nil, "-unsealed": {noKeys}} {
		t.Run("today"+suffix, func(t *testing.T) {
			c := newCluster(t)
			described, stored := c.record(settings...)
			if c.upgrade(described, stored, true); *recordAs != "" && !t.Failed() {
				dir := filepath.Join(fixtures, *recordAs+suffix)
				testkit.Check(t, os.Mkdir(dir, 0o755))
				testkit.Check(t, os.WriteFile(dir+"/fleet.json", []byte(described), 0o644))
				testkit.Check(t, os.WriteFile(dir+"/redis.txt", []byte(stored), 0o644))
			}
		})
	}
}

var loopback = regexp.MustCompile(`127\.0\.0\.1:\d+`)

// upgrade starts today's roles on a fixture, as if its release had stopped a moment ago. samePools says that each
// function has the pool that it had in that release.
func (c *cluster) upgrade(described, stored string, samePools bool) {
	var f fixture
	testkit.Check(c.t, json.Unmarshal([]byte(described), &f))
	was, p := f.Survivor, &pool.Pool{ID: f.Survivor.Pool, Spec: pool.Spec{Command: f.Survivor.Command}}
	pods := testkit.Must(process.New(process.Config{Dir: c.path("pods/default"), Agent: []string{bin("fnfleet-agent")}}))
	pod, dead := testkit.Must(pods.Create(c.ctx, p, was.Name, was.Secret)), c.deadAddress()
	backendtest.Load(c.t.(*testing.T), pod, p)

	recorded, age := f.Recorded, time.Since(f.Recorded)
	update := func(text string) string {
		return loopback.ReplaceAllStringFunc(strings.ReplaceAll(shift(text, recorded, age), "$DIR", c.dir), func(address string) string {
			if address == was.Address {
				return pod.Address
			}
			return dead
		})
	}
	testkit.Check(c.t, json.Unmarshal([]byte(update(described)), &f))
	restore(c.t, c.redis, update(stored))

	// The registry has no images, so only the stored pins can resolve a tag.
	docker := c.fakeDocker(http.NotFoundHandler())
	// The fixture of 24c4408 has a dispatcher with no seal keys. It is started and asked first, because a fleet refuses
	// such a dispatcher once another has marked the fleet as sealed.
	var dispatchers map[string]*grpc.ClientConn
	for _, keyless := range []bool{true, false} {
		part := f
		part.Dispatchers = maps.Clone(f.Dispatchers)
		maps.DeleteFunc(part.Dispatchers, func(_ string, own []string) bool { return slices.Contains(own, noKeys) != keyless })
		dispatchers, _ = c.startDispatchers(&part, docker)
		for _, e := range f.Opens {
			if dispatchers[e.Via] != nil {
				c.repeat(dispatchers, e)
			}
		}
	}
	c.add("worker", f.Settings...)
	c.add("scheduler", f.Settings...)
	// If the survivor's function has another pool today, the two pools take turns at its one pod, so any job may get a new
	// pod, and the jobs of the two end in any order. That the survivor was reached shows in the attempts of the job that it held.
	for _, e := range f.Ends {
		want, _ := e.Answer.(object)["output"].(string)
		if !samePools && withoutPod(want) != want {
			got, _ := c.answer(dispatchers, e)["output"].(string)
			c.equal(e.About, withoutPod(got), withoutPod(want))
			delete(e.Answer.(object), "output")
		}
		if e.Method == "List" {
			testkit.Eventually(c.t, e.About, func() bool { return missing(e.Answer, c.answer(dispatchers, e)) == "" })
		}
		c.repeat(dispatchers, e)
	}
}

// withoutPod cuts the name of its pod off an output, which is in base64.
func withoutPod(output string) string {
	text, _, _ := bytes.Cut(testkit.Must(base64.StdEncoding.DecodeString(output)), []byte(" by "))
	return base64.StdEncoding.EncodeToString(text)
}

// fakeDocker returns the address of an engine with no images, which is also a proxy that leads only to registry.
func (c *cluster) fakeDocker(registry http.Handler) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", "1.41")
		switch path := strings.TrimPrefix(r.URL.Path, "/v1.41"); {
		case strings.HasPrefix(path, "/v2/"):
			registry.ServeHTTP(w, r)
		case path == "/events":
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		case path == "/_ping", path == "/version", path == "/info":
			_, _ = io.WriteString(w, `{"Os": "linux", "Arch": "amd64"}`)
		default:
			http.NotFound(w, r)
		}
	}))
	c.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func (c *cluster) startDispatchers(f *fixture, docker string) (conns map[string]*grpc.ClientConn, nodes map[string]*node) {
	for name, content := range f.Files {
		c.write(name, content)
	}
	conns, nodes = map[string]*grpc.ClientConn{}, map[string]*node{}
	for name, own := range f.Dispatchers {
		nodes[name] = c.add("dispatcher", slices.Concat(f.Settings, own, []string{"DOCKER_HOST=tcp://" + docker, "HTTP_PROXY=" + docker, "HTTPS_PROXY=" + docker})...)
		conn := testkit.Must(grpc.NewClient(nodes[name].grpc, grpc.WithTransportCredentials(insecure.NewCredentials())))
		c.t.Cleanup(func() { _ = conn.Close() })
		conns[name] = conn
	}
	return conns, nodes
}

// answer returns a response as JSON has it, or the code of a refusal.
func (c *cluster) answer(dispatchers map[string]*grpc.ClientConn, e exchange) (answer map[string]any) {
	method := fnfleetv1.File_fnfleet_v1_jobs_proto.Services().ByName("Jobs").Methods().ByName(protoreflect.Name(e.Method))
	req, resp := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
	testkit.Check(c.t, protojson.Unmarshal([]byte(asJSON(e.Request)), req))
	ctx := c.ctx
	if e.Token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+e.Token)
	}
	if err := dispatchers[e.Via].Invoke(ctx, "/fnfleet.v1.Jobs/"+e.Method, req, resp); err != nil {
		return object{"refused": status.Code(err).String(), "message": status.Convert(err).Message()}
	}
	testkit.Check(c.t, json.Unmarshal(testkit.Must(protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(resp)), &answer))
	return answer
}

func (c *cluster) repeat(dispatchers map[string]*grpc.ClientConn, e exchange) {
	if got := c.answer(dispatchers, e); missing(acrossPools(e.Answer), acrossPools(got)) != "" {
		c.t.Fatalf("%s: %s's answer%s, in %s", e.About, e.Method, missing(e.Answer, got), asJSON(got))
	}
}

// acrossPools rewrites a listing of functions so that it does not tell which pool takes new jobs, as an upgrade may change that.
func acrossPools(answer any) any {
	fields, _ := answer.(object)
	functions, _ := fields["functions"].([]any)
	for _, listed := range functions {
		f := listed.(object)
		for own, superseded := range map[string]string{"queued": "supersededQueued", "running": "supersededRunning"} {
			if f[superseded] != nil {
				f[own] = fmt.Sprint(number(f[own].(string)) + number(f[superseded].(string)))
			}
			delete(f, superseded)
		}
		delete(f, "pool")
		delete(f, "readyPods")
	}
	return answer
}

// missing says what got lacks of want. got may have more fields in an object, even in one that is encoded in a
// string, and more items in a list that is not empty.
func missing(want, got any) string {
	switch want := want.(type) {
	case object:
		fields, _ := got.(object)
		for name, value := range want {
			if lack := missing(value, fields[name]); lack != "" {
				return "." + name + lack
			}
		}
		return ""
	case []any:
		items, _ := got.([]any)
		for _, item := range want {
			i := slices.IndexFunc(items, func(other any) bool { return missing(item, other) == "" })
			if i < 0 {
				return " lacks, in its place, " + asJSON(item)
			}
			items = items[i+1:]
		}
		if len(want) > 0 {
			return ""
		}
	case string:
		var wanted, fields object
		if text, _ := got.(string); json.Unmarshal([]byte(want), &wanted) == nil && json.Unmarshal([]byte(text), &fields) == nil {
			return missing(wanted, fields)
		}
	}
	if asJSON(want) != asJSON(got) {
		return fmt.Sprintf(" is %s, want %s", asJSON(got), asJSON(want))
	}
	return ""
}
