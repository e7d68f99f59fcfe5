//go:build e2e

package images

import (
	"crypto/rand"
	"strings"

	"google.golang.org/protobuf/proto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

var serverScenarios = []scenario[fleet]{
	{"a Crossplane function's image runs, and its secrets are sealed", servesComposition},
}

// composing is a Crossplane function's image, as bare as its SDK's template makes one.
func composing(says string) imagekit.Spec {
	return imagekit.Spec{
		Bare: true, User: "nonroot:nonroot", Entrypoint: []string{"/function"}, Env: []string{"SAYS=" + says},
		Programs: map[string]string{"/function": bin("testfunction")},
	}
}

func says(resp *fnpb.RunFunctionResponse) string {
	return resp.GetContext().GetFields()["says"].GetStringValue()
}

func servesComposition(f fleet) {
	f.push(f.t, "served:v1", composing("served"))
	_, err := f.client.API().ApplyFunction(f.ctx, &fnfleetv1.ApplyFunctionRequest{
		Manifest: strings.Replace(manifest("served", "served:v1", "port: 7443", "args: ['--address=:7443']"), "stdio", "crossplane", 1),
	})
	testkit.Check(f.t, err)
	f.t.Cleanup(func() { f.undefine("served") })

	marker := rand.Text()
	job := f.submit("served", string(testkit.Must(proto.Marshal(&fnpb.RunFunctionRequest{Meta: &fnpb.RequestMeta{Tag: marker}}))))
	result, err := f.client.Wait(f.ctx, job.GetId())
	testkit.Check(f.t, err)
	resp := &fnpb.RunFunctionResponse{}
	testkit.Check(f.t, proto.Unmarshal(result.Output, resp))
	if says(resp) != "served" || resp.GetMeta().GetTag() != marker {
		f.t.Errorf("got %v", resp)
	}

	// With the shipped set-up, every other job is sealed too.
	f.defineShell("sealed")
	for _, job := range []*fnfleetv1.Job{job, f.wantResult(f.submit("sealed", "echo "+marker), marker)} {
		record := f.redis(f.t, "hgetall", f.redis(f.t, "keys", "*:t:"+job.GetId()[17:]))
		if !strings.Contains(record, "sealKey") || strings.Contains(record, marker) {
			f.t.Errorf("the job's record is %q; want its key's name, and not %s", record, marker)
		}
	}
}
