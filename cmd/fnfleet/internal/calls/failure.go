package calls

import (
	"fmt"
	"strings"

	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// explainStatus turns the error of a call to server into one for people. Any other passes through.
func explainStatus(server string, err error) error {
	s, ok := status.FromError(err)
	if !ok || err == nil {
		return err
	}
	message, reason := s.Message(), problem.ReasonOf(err)
	switch {
	case reason == problem.ResourceExhausted && strings.HasPrefix(message, "grpc: "): // gRPC itself turns away what is far over the limit
		return cmdline.Usagef("the input is over the fleet's payload limit; send less, or raise --max-payload")
	case reason == problem.CallerGone:
		return problem.Errorf(reason, "interrupted")
	case reason != problem.Unavailable && reason != problem.Unimplemented:
		return problem.From(err)
	case strings.Contains(message, "frame too large"):
		return fmt.Errorf("cannot reach a dispatcher at %s, which answers in plain HTTP; give its gRPC address with --server, by default %s", server, cmdline.DefaultServer)
	}
	cause := strings.Trim(message[strings.LastIndex(message, ": ")+1:], ` "`)
	return fmt.Errorf("cannot reach a dispatcher at %s: %s; start one (fnfleet dev), or give its gRPC address with --server", server, cause)
}
