package agent

import (
	"crypto/tls"
	"crypto/x509"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
)

const (
	// SpeaksTLS is how a backend tells an agent that speaks TLS from an older one: the program holds these words,
	// and leaves them when it has installed itself. An agent is never asked, as anyone on the network could answer.
	SpeaksTLS = "this fnfleet-agent speaks TLS"
	// TLSPrefix before a token has [Dial] use TLS. A worker from before TLS takes the two for the token.
	TLSPrefix = "tls:"

	// serverName is the name in an agent's certificate.
	serverName = "agent.fnfleet.invalid"
)

// tlsConfig returns that of one end, which only the other can complete a handshake with. The authority is not
// that of a function's server, which holds a certificate of its own.
func tlsConfig(token string, usage x509.ExtKeyUsage, end func(certs.Files) (*tls.Config, error)) (*tls.Config, error) {
	authority, err := certs.Derive(serverName + " " + token)
	if err != nil {
		return nil, err
	}
	files, err := authority.Issue(usage, serverName)
	if err != nil {
		return nil, err
	}
	config, err := end(files)
	if err != nil {
		return nil, err
	}
	config.MinVersion, config.SessionTicketsDisabled, config.DynamicRecordSizingDisabled = tls.VersionTLS13, true, true
	return config, nil
}
