package client_test

import (
	"context"
	"errors"
	"net"
	"testing"

	"google.golang.org/grpc"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestATokenStaysOffAPlaintextNetwork(t *testing.T) {
	// Every name leads to the tests' fleet, as if through a proxy on this machine.
	proxy := grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	})
	for _, tc := range []struct {
		server string
		token  grpc.DialOption
		want   error
	}{
		{"localhost:9445", client.WithToken("t"), nil},
		{"[::1]:443", client.WithToken("t"), nil},
		{"fleet.test:9445", client.WithToken("t"), client.ErrPlaintext},
		{"fleet.test:9445", client.WithPlaintextToken("t"), nil},
	} {
		c := testkit.Must(client.New("passthrough:///"+tc.server, proxy, tc.token))
		if _, err := c.API().ListFunctions(t.Context(), &fnfleetv1.ListFunctionsRequest{}); !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v, want %v", tc.server, err, tc.want)
		}
		testkit.Check(t, c.Close())
	}
}
