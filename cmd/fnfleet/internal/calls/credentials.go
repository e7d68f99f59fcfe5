package calls

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// systemTLS is the value of --client-tls that names no files.
const systemTLS = "system"

// credentials holds the flags with which a client proves itself, and checks the dispatcher. None has the name of a role's,
// as both read the same environment.
type credentials struct {
	token, tokenFile string
	tls, serverName  string
	allowPlaintext   bool
}

func (k *credentials) flags() []cli.Flag {
	return cmdline.Under("Access",
		cmdline.Text("token", &k.token, "call with this bearer `TOKEN`; other users can see a flag, so prefer its variable"),
		cmdline.Text("token-file", &k.tokenFile, "call with the token in `FILE` or secret:NAMESPACE/NAME"),
		cmdline.Text("client-tls", &k.tls, "call over TLS, with ca.crt and any tls.crt and tls.key in `DIR`; or trust the ca.crt of secret:NAMESPACE/NAME, or \"system\""),
		cmdline.Text("server-name", &k.serverName, "the `NAME` in the dispatcher's certificate, if it is not the host of --server"),
		cmdline.Bool("allow-plaintext", &k.allowPlaintext, "send the token beyond loopback without TLS"),
	)
}

func (k *credentials) dialOptions() (options []grpc.DialOption, err error) {
	if k.tls != "" {
		config, err := k.readTLS()
		if err != nil {
			return nil, cmdline.Usagef("--client-tls: %w; name a folder with the fleet's authority as ca.crt, or write %s", err, systemTLS)
		}
		config.ServerName = k.serverName
		options = append(options, client.WithTLS(config))
	}
	switch token, err := k.readToken(); {
	case err != nil || token == "":
		return options, cmdline.Usage(err)
	case k.allowPlaintext:
		return append(options, client.WithPlaintextToken(token)), nil
	default:
		return append(options, client.WithToken(token)), nil
	}
}

func (k *credentials) readTLS() (_ *tls.Config, err error) {
	var files certs.Files
	if namespace, name, inSecret := fleet.SecretName(k.tls); inSecret {
		files, err = fleet.ReadSecret(namespace, name)
		files = certs.Files{certs.CAFile: files[certs.CAFile]} // the rest is the server's
	} else if k.tls != systemTLS {
		files, err = certs.ReadDir(k.tls)
	}
	if err != nil {
		return nil, err
	}
	return files.Client()
}

// readToken prefers the token itself to a file, unless only the file was typed.
func (k *credentials) readToken() (token string, err error) {
	switch namespace, name, inSecret := fleet.SecretName(k.tokenFile); {
	case k.token != "" && (cmdline.AmongArguments("token") || !cmdline.AmongArguments("token-file")):
		if token, err = access.ParseToken([]byte(k.token)); err != nil {
			return "", fmt.Errorf("--token %w", err)
		}
	case inSecret:
		data, err := fleet.ReadSecret(namespace, name)
		if err != nil {
			return "", fmt.Errorf("--token-file: %w", err)
		}
		if token, err = access.ParseToken(data[fleet.TokenInSecret]); err != nil {
			return "", fmt.Errorf("--token-file: the key %q of the Secret %s %w", fleet.TokenInSecret, name, err)
		}
	case k.tokenFile != "":
		if token, err = cmdline.ReadTokenFile(k.tokenFile); err != nil {
			return "", fmt.Errorf("--token-file: %w", err)
		}
	}
	return token, nil
}

// explain returns nil unless the error of a call is for these flags to mend. gRPC gives that of a handshake only as text.
func (k *credentials) explain(server string, err error) error {
	message := status.Convert(err).Message()
	_, untrusted, _ := strings.Cut(strings.TrimSuffix(message, `"`), "failed to verify certificate: x509: ")
	switch code := status.Code(err); {
	case errors.Is(err, client.ErrPlaintext):
		return cmdline.Usagef("the token would go to %s in plaintext; add --client-tls, or --allow-plaintext if the network is encrypted by other means", server)
	case code == codes.Unauthenticated && strings.HasPrefix(message, access.ErrAnonymous.Error()):
		return cmdline.Usagef("%w; set FNFLEET_TOKEN or --token-file, or put a client certificate in --client-tls", access.ErrAnonymous)
	case code == codes.Unauthenticated:
		return cmdline.Usagef("%s", message)
	case code != codes.Unavailable || fnfleetv1.RefusalOf(err) != "":
	case strings.Contains(untrusted, "unknown authority"):
		return cmdline.Usagef("the certificate of %s is from an unknown authority; give --client-tls a folder with that authority as ca.crt", server)
	case strings.Contains(untrusted, "expired"):
		return fmt.Errorf("%s: %s; renew the fleet's --tls, or correct this machine's clock", server, untrusted)
	case untrusted != "":
		return cmdline.Usagef("%s: %s; call one of its names, or give one with --server-name", server, untrusted)
	case strings.Contains(message, "does not look like a TLS handshake"):
		return cmdline.Usagef("%s does not use TLS; drop --client-tls, or start the dispatcher with --tls", server)
	case strings.Contains(message, "ALPN"):
		return cmdline.Usagef("%s serves HTTPS, but not gRPC; give the dispatcher's --listen address with --server", server)
	case k.tls == "" && speaksTLS(server):
		return cmdline.Usagef("%s uses TLS; add --client-tls, with a folder that has the fleet's authority as ca.crt, or with %s", server, systemTLS)
	}
	return nil
}

// speaksTLS tells a server that has hung up on plaintext from one that is failing.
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
