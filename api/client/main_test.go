package client_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// address is that of the fleet which the examples call.
var address string

// asAgent makes the test binary the agent of that fleet's pods.
const asAgent = "as-agent"

// An example that lists or watches jobs has a function to itself.
var commands = map[string]string{
	"shout":   "[tr, a-z, A-Z]",
	"whisper": "[tr, A-Z, a-z]",
	"report":  "[cat]",
	"archive": "[cat]",
	"resize":  `[sh, -c, 'exec >&2; echo opening the album; echo ::progress 12/12 resized']`,
	"lint":    `[sh, -c, 'echo "line 1: no owner" >&2; exit 3']`,
}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == asAgent {
		os.Exit(agent.Run(os.Args[2:]))
	}
	goleak.VerifyTestMain(withFleet{m})
}

type withFleet struct{ m *testing.M }

func (w withFleet) Run() (code int) {
	o := fleet.Defaults(fleet.AllRoles)
	o.Agent = []string{testkit.Must(os.Executable()), asAgent}
	o.GRPC = testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	address = o.GRPC.Addr().String()
	for name, command := range commands {
		o.Functions = append(o.Functions, testkit.Must(definition.Parse(fmt.Appendf(nil,
			"{apiVersion: fnfleet.dev/v1alpha1, kind: Function, metadata: {name: %s}, spec: {protocol: stdio, command: %s}}", name, command)))...)
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if err := fleet.Run(ctx, o, func() {
		defer stop()
		code = w.m.Run()
	}); err != nil {
		log.Print(err)
		return 1
	}
	return code
}
