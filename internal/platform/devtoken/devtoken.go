// Package devtoken lets only the user who started "fnfleet dev" define functions there, and read their variables.
// Loopback is open to every user of a machine, and a function is a command that runs as that user. The tokens of
// --access are another matter, and are in package access.
//
// The fleet makes a new token at each start, and puts it into a file that is named after the address that it listens
// on. A client shows a token only to that address, so whoever listens elsewhere, or there later, learns nothing of use.
package devtoken

import (
	"context"
	"crypto/subtle"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
)

// header is not Authorization, as a client may have another fleet's token in its environment.
const header = "fnfleet-dev-token"

func pathFor(address string) (string, error) {
	dir, err := os.UserConfigDir()
	return filepath.Join(dir, "fnfleet", "dev-tokens", address), err
}

// Publish writes the token of the fleet that listens at addr. It returns the file, and a function that removes all that it made.
func Publish(addr net.Addr, token string) (path string, remove func(), err error) {
	addresses := []string{addr.String()}
	if host, port, _ := net.SplitHostPort(addr.String()); net.ParseIP(host).IsUnspecified() {
		addresses = []string{net.JoinHostPort("::1", port), net.JoinHostPort("127.0.0.1", port)}
	}
	var made []string // outermost first
	remove = func() {
		for _, path := range slices.Backward(made) {
			_ = os.Remove(path) // a folder stays if another fleet has put a file there
		}
	}
	for _, address := range addresses {
		if path, err = pathFor(address); err == nil {
			made = append(made, missingFolders(filepath.Dir(path))...)
			err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.RemoveAll(path), os.WriteFile(path, []byte(token), 0o600))
		}
		if err != nil {
			remove()
			return "", nil, err
		}
		made = append(made, path)
	}
	return path, remove, nil
}

// missingFolders returns those that making dir would create, outermost first.
func missingFolders(dir string) []string {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return append(missingFolders(filepath.Dir(dir)), dir)
}

// Shown reports whether an incoming call has the token, from [Interceptor] or as a bearer token.
func Shown(ctx context.Context, token string) bool {
	values := slices.Concat(metadata.ValueFromIncomingContext(ctx, header), metadata.ValueFromIncomingContext(ctx, "authorization"))
	return slices.ContainsFunc(values, func(value string) bool {
		return subtle.ConstantTimeCompare([]byte(strings.TrimPrefix(value, "Bearer ")), []byte(token)) == 1
	})
}

// Ask tells the caller of an incoming call that the token would get it another answer.
func Ask(ctx context.Context) {
	_ = grpc.SetTrailer(ctx, metadata.Pairs(header, "wanted")) // a call over HTTP has no trailer, and no token
}

// Interceptor repeats a call whose server has asked for the token, if this user has that server's.
func Interceptor(
	ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	var (
		server  peer.Peer
		trailer metadata.MD
	)
	err := invoke(ctx, method, req, reply, conn, append(opts, grpc.Peer(&server), grpc.Trailer(&trailer))...)
	if len(trailer[header]) == 0 || server.Addr == nil {
		return err
	}
	path, noFolder := pathFor(server.Addr.String())
	token, noFile := os.ReadFile(path) //nolint:gosec // the user's own
	if noFolder != nil || noFile != nil {
		return err
	}
	return invoke(metadata.AppendToOutgoingContext(ctx, header, string(token)), method, req, reply, conn, opts...)
}
