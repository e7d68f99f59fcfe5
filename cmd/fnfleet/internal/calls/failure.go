package calls

import (
	"context"
	"crypto/tls"
	"errors"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// grpcFailures is the one table of the errors that gRPC, and TLS beneath it, report only as text. The first row counts whose
// code is that of the status, and whose text is in its message. In a cause, {detail} is what x509 says of the certificate.
var grpcFailures = []struct {
	code       codes.Code
	text       string
	reason     problem.Reason
	cause, fix string
}{
	{
		codes.ResourceExhausted, "grpc: ", fnfleetv1.ReasonInputTooLarge, // so far over the limit that gRPC does not read it
		"the input is over the fleet's payload limit", "send less, or raise --max-payload",
	},
	{
		codes.Unavailable, x509Prefix + "certificate signed by unknown authority", problem.InvalidArgument,
		"the certificate of {server} is from an unknown authority", "give --client-tls a folder with that authority as ca.crt",
	},
	{
		codes.Unavailable, x509Prefix + "certificate has expired", problem.Unknown,
		"{server}: {detail}", "renew the fleet's --tls, or correct this machine's clock",
	},
	{
		codes.Unavailable, x509Prefix, problem.InvalidArgument,
		"{server}: {detail}", "call one of its names, or give one with --server-name",
	},
	{
		codes.Unavailable, "does not look like a TLS handshake", problem.InvalidArgument,
		"{server} does not use TLS", "drop --client-tls, or start the dispatcher with --tls",
	},
	{
		codes.Unavailable, "ALPN", problem.InvalidArgument,
		"{server} serves HTTPS, but not gRPC", "give the dispatcher's --listen address with --server",
	},
	{
		codes.Unavailable, "frame too large", problem.Unknown,
		"cannot reach a dispatcher at {server}, which answers in plain HTTP",
		"give its gRPC address with --server, by default " + cmdline.DefaultServer,
	},
}

const x509Prefix = "failed to verify certificate: x509: "

// explain is [explainStatus] with advice that depends on the credentials which the command has sent.
func (r *remote) explain(err error) error {
	switch reason := problem.ReasonOf(err); {
	case !isStatus(err):
		return err
	case errors.Is(err, client.ErrPlaintext):
		return cmdline.Usagef("the token would go to %s in plaintext", r.server).
			WithFix("add --client-tls, or --allow-plaintext if the network is encrypted by other means")
	case reason == problem.Unauthenticated && !r.credentials.identified:
		return problem.From(err).WithFix("set FNFLEET_TOKEN or --token-file, or put a client certificate in --client-tls")
	case reason == problem.Unavailable && r.credentials.tls == "" && speaksTLS(r.server):
		return cmdline.Usagef("%s uses TLS", r.server).
			WithFix("add --client-tls, with a folder that has the fleet's authority as ca.crt, or with %s", systemTLS)
	}
	return explainStatus(r.server, err)
}

// explainStatus words the error of a call to server for people. Any other error passes through.
func explainStatus(server string, err error) error {
	if !isStatus(err) {
		return err
	}
	s, reason := status.Convert(err), problem.ReasonOf(err)
	message := strings.TrimSuffix(s.Message(), `"`)
	for _, row := range grpcFailures {
		if row.code == s.Code() && reason.Public() == "" && strings.Contains(message, row.text) {
			_, detail, _ := strings.Cut(message, x509Prefix)
			cause := strings.NewReplacer("{server}", server, "{detail}", detail).Replace(row.cause)
			return problem.Errorf(row.reason, "%s", cause).WithFix("%s", row.fix)
		}
	}
	switch reason {
	case problem.CallerGone:
		return problem.Errorf(reason, "interrupted")
	case problem.Unavailable, problem.Unimplemented: // the second is the answer of another kind of gRPC server
		innermost := strings.Trim(message[strings.LastIndex(message, ": ")+1:], ` "`)
		return problem.Errorf(problem.Unknown, "cannot reach a dispatcher at %s: %s", server, innermost).
			WithFix("start one (fnfleet dev), or give its gRPC address with --server")
	default:
		return problem.From(err)
	}
}

// isStatus reports whether err is still as gRPC returned it. The command's own errors have a status too, but are worded already.
func isStatus(err error) bool {
	_, hasStatus := status.FromError(err)
	_, own := errors.AsType[*problem.Error](err)
	return err != nil && hasStatus && !own
}

// refusalError returns a refusal that came inside a response as the error that it would have been alone. reason may be empty.
func refusalError(code codes.Code, reason, message string) error {
	s := status.New(code, message)
	if detailed, err := s.WithDetails(&fnfleetv1.Error{Reason: reason}); err == nil {
		s = detailed
	}
	return problem.From(s.Err())
}

// speaksTLS reports whether server answers a TLS handshake. One that does hangs up on plaintext, just as a failing server would.
func speaksTLS(server string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := new(tls.Dialer).DialContext(ctx, "tcp", server)
	if err == nil {
		_ = conn.Close()
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return err == nil || untrusted
}
