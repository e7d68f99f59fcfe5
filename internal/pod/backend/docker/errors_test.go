package docker

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/moby/moby/client"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// The real client words each error. Only its dialer is replaced, as root is denied no socket.
func TestConnectFailures(t *testing.T) {
	for cause, want := range map[error]string{
		syscall.EACCES:       "no permission to use the Docker engine at unix:///absent/socket; run as a member",
		syscall.ENOENT:       "is not running; start it",
		syscall.ECONNREFUSED: "is not running; start it",
	} {
		engine := testkit.Must(client.New(client.WithHost("unix:///absent/socket"),
			client.WithDialContext(func(context.Context, string, string) (net.Conn, error) {
				return nil, &net.OpError{Op: "dial", Net: "unix", Err: os.NewSyscallError("connect", cause)}
			})))
		b := &Backend{engine: engine}
		wantError(t, b.checkEngine(t.Context()), want)
		wantError(t, b.unreachable(errors.New("permission denied")), "permission denied; check that DOCKER_HOST")
		testkit.Check(t, engine.Close())
	}
}
