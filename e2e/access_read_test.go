//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// onlyReads calls every method of the service as a caller with the role read. A method that it has no request for fails the test.
func onlyReads(f securedFleet) {
	const secret = "hunter2"
	f.define("shop-leaky", "echo "+secret)
	f.define("shop-leaky", "cat; echo "+secret+" >&2; echo ::progress 1/2 "+secret+" >&2; exit 1")
	shop := f.as("shop")
	ended := testkit.Must(shop.Submit(f.ctx, "shop-leaky", []byte(secret))).GetId()
	waiting := testkit.Must(shop.Submit(f.ctx, "shop-leaky", nil, client.WithDelay(time.Hour))).GetId()
	f.ends(ended, failed, fnfleetv1.ReasonFunctionFailed)
	foreign := f.submit("ledger", "")

	type call struct{ request, shows string } // shows is empty for a call that is refused
	spec, all, job := `{"function": "shop-leaky"}`, `{"selection": {"all": true}}`, `{"id": "`+ended+`"}`
	withOutput := `{"id": "` + ended + `", "includeOutput": true}`
	calls := map[string][]call{
		"Get": {{job, "FunctionFailed"}, {withOutput, ""}}, "Wait": {{job, "FunctionFailed"}, {withOutput, ""}},
		"List": {{"{}", ended}}, "ListFunctions": {{"{}", "shop-leaky"}}, "ListPods": {{"{}", "shop-leaky"}},
		"GetStats": {{"{}", "window"}}, "ListMembers": {{"{}", "dispatcher"}}, "GetServer": {{"{}", `"read"`}},
		"ListRevisions": {{spec, "(hidden)"}}, "Rollback": {{spec, ""}}, "Promote": {{spec, ""}},
		"Watch": nil, // it is below

		"ListSchedules": {{"{}", "{}"}}, "FireSchedule": {{spec, ""}},
		"GetCallbackSecret": {{"{}", ""}},

		"ReadInput": {{job, ""}}, "ReadLog": {{job, ""}, {`{"id": "` + waiting + `", "follow": true}`, ""}}, "GetBuild": {{`{"name": "shop-leaky"}`, ""}},
		"Submit": {{`{"spec": ` + spec + `}`, ""}}, "Run": {{`{"spec": ` + spec + `}`, ""}}, "BatchSubmit": {{`{"specs": [` + spec + `]}`, ""}},
		"StreamInput": {{job, ""}}, "StreamOutput": {{job, ""}}, "SubmitStream": {{`{"part": {"spec": ` + spec + `}}`, ""}}, "RunStream": {{`{"part": {"spec": ` + spec + `}}`, ""}},
		"Cancel": {{`{"id": "` + waiting + `"}`, ""}}, "Delete": {{job, ""}}, "Retry": {{job, ""}}, "RetryFailed": {{spec, ""}},
		"BulkCancel": {{all, ""}}, "BulkRetry": {{all, ""}}, "BulkDelete": {{all, ""}}, "Pause": {{spec, ""}}, "Resume": {{spec, ""}},
		"ApplyFunction": {{"{}", ""}}, "DeleteFunction": {{`{"name": "shop-leaky"}`, ""}}, "UploadSource": {{"{}", ""}},
	}
	reader := *f.cluster
	reader.ctx = metadata.AppendToOutgoingContext(f.ctx, "authorization", "Bearer "+f.token("viewer"))
	conn := reader.dialAs(f.trust, f.dispatchers[0].grpc, "")
	methods := fnfleetv1.File_fnfleet_v1_jobs_proto.Services().ByName("Jobs").Methods()
	for i := range methods.Len() {
		method := methods.Get(i)
		listed, known := calls[string(method.Name())]
		if !known {
			f.t.Errorf("decide what the role read may do with %s, and list it here", method.Name())
		}
		for _, call := range listed {
			req, resp := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
			testkit.Check(f.t, protojson.Unmarshal([]byte(call.request), req))
			stream := testkit.Must(conn.NewStream(reader.ctx, &grpc.StreamDesc{ServerStreams: true}, "/fnfleet.v1.Jobs/"+string(method.Name())))
			if err := stream.SendMsg(req); !errors.Is(err, io.EOF) {
				testkit.Check(f.t, err)
			}
			err := stream.RecvMsg(resp)
			if call.shows == "" {
				f.refused(err, codes.PermissionDenied, "role read")
				continue
			}
			testkit.Check(f.t, err)
			f.mentions(protojson.Format(resp), call.shows)
			if sent := string(testkit.Must(proto.Marshal(resp))); strings.Contains(sent, secret) || strings.Contains(sent, "ledger") {
				f.t.Errorf("%s shows %v", method.Name(), resp)
			}
		}
	}

	for _, route := range []string{
		"POST /v1/jobs?function=shop-cart", "POST /v1/run?function=shop-cart", "GET /fn/shop-cart", "POST /v1/cancel?all=true", "POST /v1/retry?all=true",
		"POST /v1/delete?all=true", "POST /v1/jobs/ID/retry", "POST /v1/jobs/ID/cancel", "DELETE /v1/jobs/ID", "POST /v1/pause?function=shop-cart",
		"GET /v1/jobs/ID/input", "GET /v1/jobs/ID/log", "GET /v1/jobs/ID/output?partial=true", "GET /v1/jobs/ID/response",
	} {
		f.mentions(f.https("viewer", strings.Replace(route, "ID", ended, 1), http.StatusForbidden).body, "role read")
	}
	f.https("viewer", "GET /v1/jobs/"+foreign, http.StatusNotFound)
	conn.function = "shop-cart"
	f.refused(conn.fail(nil), codes.PermissionDenied, "role read")
	_, err := testkit.Evaluate(reader.ctx, conn.ClientConn, resourceList, "set-namespace")
	f.refused(err, codes.PermissionDenied, "role read")
	if !f.job(ended).GetRetryable() || f.job(waiting).GetState() != queued {
		f.t.Errorf("the jobs have changed to %v and %v", f.job(ended), f.job(waiting))
	}
	f.mentions(f.succeeds("", "status", "--client-tls", "trust", "--token-file", "viewer.token"), "Queued jobs")

	// A caller's bulk change reaches only its own jobs, whose key is its name.
	watch := testkit.Must(f.as("viewer").API().Watch(f.ctx, &fnfleetv1.WatchRequest{Function: "shop-leaky"}))
	testkit.Must(watch.Header())
	f.mentions(f.https("bank", "POST /v1/cancel?function=shop-leaky", http.StatusOK).body, `"count":0`)
	f.mentions(f.https("bank", "POST /v1/delete?key=shop", http.StatusOK).body, `"count":0`)
	f.mentions(f.https("bank", "POST /v1/retry?key=shop", http.StatusOK).body, `"count":0`)
	f.https("bank", "GET /v1/jobs/"+ended+"/input", http.StatusNotFound)
	f.https("shop", "POST /v1/cancel?function=ledger", http.StatusNotFound)
	f.mentions(f.https("shop", "POST /v1/cancel?function=shop-leaky&key=shop", http.StatusOK).body, `"count":1`)
	f.equal("the job that the reader watches", fmt.Sprint(testkit.Must(watch.Recv()).GetJob().GetId()), waiting)
}
