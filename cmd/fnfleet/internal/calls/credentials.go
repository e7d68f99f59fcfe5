package calls

import (
	"crypto/tls"
	"fmt"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc"

	"github.com/fnfleet/fnfleet/api/client"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// systemTLS is the value of --client-tls that names no files.
const systemTLS = "system"

// credentials holds the flags with which a client authenticates itself, and verifies the dispatcher. None has the name of a role's
// flag, because clients and roles read the same environment.
type credentials struct {
	token, tokenFile string
	tls, serverName  string
	allowPlaintext   bool
	// identified is set by dialOptions if calls will carry a token or a client certificate.
	identified bool
}

func (k *credentials) flags() []cli.Flag {
	return cmdline.Under("Access",
		cmdline.Text("token", &k.token, "call with this bearer `TOKEN`; other users can see a flag, so prefer its variable"),
		cmdline.Text("token-file", &k.tokenFile, "call with the token in `FILE` or secret:NAMESPACE/NAME"),
		cmdline.Text("client-tls", &k.tls,
			"call over TLS, with ca.crt and any tls.crt and tls.key in `DIR`; or trust the ca.crt of secret:NAMESPACE/NAME, or \"system\""),
		cmdline.Text("server-name", &k.serverName, "the `NAME` in the dispatcher's certificate, if it is not the host of --server"),
		cmdline.Bool("allow-plaintext", &k.allowPlaintext, "send the token beyond loopback without TLS"),
	)
}

func (k *credentials) dialOptions() (options []grpc.DialOption, err error) {
	if k.tls != "" {
		config, err := k.readTLS()
		if err != nil {
			return nil, cmdline.Usagef("--client-tls: %w", err).
				WithFix("name a folder with the fleet's authority as ca.crt, or write %s", systemTLS)
		}
		config.ServerName = k.serverName
		options = append(options, client.WithTLS(config))
	}
	token, err := k.readToken()
	if err != nil || token == "" {
		return options, cmdline.Usage(err)
	}
	k.identified = true
	if k.allowPlaintext {
		return append(options, client.WithPlaintextToken(token)), nil
	}
	return append(options, client.WithToken(token)), nil
}

func (k *credentials) readTLS() (_ *tls.Config, err error) {
	var files certs.Files
	if namespace, name, inSecret := fleet.SecretName(k.tls); inSecret {
		files, err = fleet.ReadSecret(namespace, name)
		files = certs.Files{certs.CAFile: files[certs.CAFile]} // the Secret's certificate and key are the server's own
	} else if k.tls != systemTLS {
		files, err = certs.ReadDir(k.tls)
	}
	if err != nil {
		return nil, err
	}
	k.identified = len(files[certs.CertFile]) > 0
	return files.Client()
}

// readToken prefers --token to --token-file, unless the file is on the command line and the token only in the environment.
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
