// Package crossplane has the conventions by which a Crossplane composition function is started, and reads the few fields
// of its messages that the fleet needs. It neither serves nor calls functions, and whole messages pass through as bytes.
package crossplane

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb/v1beta1"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// Conventions of a function's server.
const (
	Port = 9443
	// CertsVariable names the folder of its certificates.
	CertsVariable = "TLS_SERVER_CERTS_DIR"
	// AddressFlag sets the listen address of a function that was made from Crossplane's templates.
	AddressFlag = "--address"
)

// Services are the versions of the protocol, newest first. Each has the one Method.
var Services = [...]string{fnpb.FunctionRunnerService_ServiceDesc.ServiceName, v1beta1.FunctionRunnerService_ServiceDesc.ServiceName}

// Method runs a function.
const Method = "RunFunction"

// Raw returns a message that gRPC sends as exactly these bytes.
func Raw(wire []byte) *emptypb.Empty {
	message := &emptypb.Empty{}
	message.ProtoReflect().SetUnknown(wire)
	return message
}

// Bytes returns what a [Raw] message was read from.
func Bytes(message *emptypb.Empty) []byte { return message.ProtoReflect().GetUnknown() }

var errNotRequest = problem.Errorf(problem.InvalidArgument, "the input is not a RunFunctionRequest").
	WithFix("send one in protobuf's binary form")

// CheckRequest refuses input that is not protobuf at all, such as JSON. Checking the fields is left to the function.
func CheckRequest(request []byte) error {
	if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(request, &emptypb.Empty{}) != nil {
		return errNotRequest
	}
	return nil
}

// Canonical returns the same bytes for equal requests, whose maps Crossplane writes in a random order.
// A request's meta.tag cannot identify it instead, because the tag stays the same when required resources are added.
func Canonical(request []byte) ([]byte, error) {
	var decoded fnpb.RunFunctionRequest
	if proto.Unmarshal(request, &decoded) != nil {
		return nil, errNotRequest
	}
	return proto.MarshalOptions{Deterministic: true}.Marshal(&decoded)
}

// Summary is what the fleet needs to know about a response.
type Summary struct {
	Results []krm.Result
	// Fatal means that the function failed.
	Fatal bool
	// TTL is how long the response may be reused. It is 0 if the response requires something that the request lacks.
	TTL time.Duration
}

var severities = map[fnpb.Severity]string{
	fnpb.Severity_SEVERITY_FATAL:   krm.SeverityError,
	fnpb.Severity_SEVERITY_WARNING: krm.SeverityWarning,
}

// The fields of a request that meet requirements, and those of a response that a [Summary] is made from.
const (
	extraResourcesField, requiredResourcesField, requiredSchemasField protowire.Number = 6, 8, 9

	metaField, resultsField, requirementsField protowire.Number = 1, 3, 5
)

// maxRequirements bounds the bytes of requirements that are decoded, which can take a hundred times as many. A response
// with more is not reused.
const maxRequirements = 64 << 10

// eachField calls do for each length-delimited field of a message. whole is the field with its tag and length.
func eachField(wire []byte, do func(number protowire.Number, whole, value []byte) error) error {
	for len(wire) > 0 {
		number, kind, size := protowire.ConsumeField(wire)
		if size < 0 {
			return protowire.ParseError(size)
		}
		if kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(wire)
			value, _ := protowire.ConsumeBytes(wire[tag:])
			if err := do(number, wire[:size], value); err != nil {
				return err
			}
		}
		wire = wire[size:]
	}
	return nil
}

// Abridge returns a small request for which [Summarize] gives the same answer as for the given one. It has only the
// names of the requirements that are met.
func Abridge(request []byte) (abridged []byte) {
	const keyField = 1
	_ = eachField(request, func(number protowire.Number, _, entry []byte) error { // a malformed request just meets fewer requirements
		if number != extraResourcesField && number != requiredResourcesField && number != requiredSchemasField {
			return nil
		}
		var key []byte
		err := eachField(entry, func(number protowire.Number, whole, _ []byte) error {
			if number == keyField {
				key = whole
			}
			return nil
		})
		if err == nil && len(abridged)+len(key) <= maxRequirements {
			abridged = protowire.AppendBytes(protowire.AppendTag(abridged, number, protowire.BytesType), key)
		}
		return err
	})
	return abridged
}

// Summarize reads the response to a request. It decodes one result at a time, and keeps the most severe.
func Summarize(request, response []byte) (Summary, error) {
	var (
		s            Summary
		results      krm.ResultCollector
		result       fnpb.Result
		others       fnpb.ResponseSummary
		requirements int
		merge        = proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}
	)
	err := eachField(response, func(number protowire.Number, whole, value []byte) error {
		switch number {
		case resultsField:
			result.Reset()
			err := merge.Unmarshal(value, &result)
			s.Fatal = s.Fatal || result.GetSeverity() == fnpb.Severity_SEVERITY_FATAL
			results.Add(krm.Result{Severity: cmp.Or(severities[result.GetSeverity()], krm.SeverityInfo), Message: result.GetMessage()})
			return err
		case requirementsField:
			if requirements += len(whole); requirements <= maxRequirements {
				return merge.Unmarshal(whole, &others)
			}
		case metaField:
			return merge.Unmarshal(whole, &others)
		default:
		}
		return nil
	})
	if err != nil {
		return Summary{}, fmt.Errorf("its answer is not a RunFunctionResponse: %w", err)
	}
	s.Results = results.Results()
	if requirements <= maxRequirements && meets(request, others.GetRequirements()) {
		s.TTL = max(0, others.GetMeta().GetTtl().AsDuration())
	}
	return s, nil
}

// meets reports whether a request has every resource and schema that a response requires.
func meets(request []byte, wanted *fnpb.Requirements) bool {
	if proto.Size(wanted) == 0 {
		return true
	}
	var given fnpb.RequestSummary
	return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(Abridge(request), &given) == nil &&
		hasAll(given.GetExtraResources(), wanted.GetExtraResources()) &&
		hasAll(given.GetRequiredResources(), wanted.GetResources()) &&
		hasAll(given.GetRequiredSchemas(), wanted.GetSchemas())
}

func hasAll(given map[string][]byte, wanted map[string]*fnpb.Selector) bool {
	for name := range wanted {
		if _, ok := given[name]; !ok {
			return false
		}
	}
	return true
}
