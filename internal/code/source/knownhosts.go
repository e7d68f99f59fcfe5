package source

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1" //nolint:gosec // the format hashes names with it
	"encoding/base64"
	"net"
	"path"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

const (
	markerAuthority = "@cert-authority"
	markerRevoked   = "@revoked"
)

// knownHosts is a parsed known_hosts file.
//
// skeema/knownhosts and x/crypto's knownhosts are not used because they read only from disk, and on Kubernetes the roles
// have a read-only /tmp. They also fail 3 cases of this package's tests: a host name in another case, a wildcard for
// the port, and a malformed line, which they skip silently even if it was meant to revoke a key.
type knownHosts []knownHost

type knownHost struct {
	marker, hosts string
	key           ssh.PublicKey
}

// parseKnownHosts quotes nothing in its error, as a private key may have been put here by mistake.
func parseKnownHosts(file string) (known knownHosts, err error) {
	for i, line := range strings.Split(decodeText(file), "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0][0] == '#' {
			continue
		}
		var host knownHost
		if fields[0] == markerAuthority || fields[0] == markerRevoked {
			host.marker, fields = fields[0], fields[1:]
		}
		if len(fields) >= 3 {
			host.hosts = fields[0]
			wire, _ := base64.StdEncoding.DecodeString(fields[2])
			host.key, err = ssh.ParsePublicKey(wire)
		}
		if len(fields) < 3 || err != nil {
			return nil, problem.Errorf(errDenied, "line %d is not HOST TYPE KEY", i+1).WithFix("write what ssh-keyscan prints for the server")
		}
		known = append(known, host)
	}
	return known, nil
}

var quoteBrackets = strings.NewReplacer(`[`, `\[`, `]`, `\]`)

// matches reports whether the line is for a host, written as HOST or [HOST]:PORT in lower case.
func (h knownHost) matches(host string) (named bool) {
	if hashed, ok := strings.CutPrefix(h.hosts, "|1|"); ok {
		encodedSalt, sum, _ := strings.Cut(hashed, "|")
		salt, _ := base64.StdEncoding.DecodeString(encodedSalt)
		mac := hmac.New(sha1.New, salt)
		mac.Write([]byte(host))
		return base64.StdEncoding.EncodeToString(mac.Sum(nil)) == sum
	}
	for pattern := range strings.SplitSeq(strings.ToLower(h.hosts), ",") {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if matched, _ := path.Match(quoteBrackets.Replace(pattern), host); matched {
			if negated {
				return false
			}
			named = true
		}
	}
	return named
}

// hostTrust is what is known of one server.
type hostTrust struct {
	host                       string
	keys, authorities, revoked []ssh.PublicKey
}

func (known knownHosts) of(address string) hostTrust {
	t := hostTrust{host: knownhosts.Normalize(strings.ToLower(address))}
	for _, h := range known {
		switch {
		case h.marker == markerRevoked:
			t.revoked = append(t.revoked, h.key)
		case !h.matches(t.host):
		case h.marker == markerAuthority:
			t.authorities = append(t.authorities, h.key)
		default:
			t.keys = append(t.keys, h.key)
		}
	}
	return t
}

// algorithms lists the host key algorithms to ask for. Those of the known keys come first, because a server with several
// keys shows only one. The others follow, so that the error for an unknown key can give its fingerprint.
func (t hostTrust) algorithms() (algorithms []string) {
	if len(t.authorities) > 0 {
		algorithms = []string{
			ssh.CertAlgoED25519v01, ssh.CertAlgoECDSA256v01, ssh.CertAlgoECDSA384v01, ssh.CertAlgoECDSA521v01,
			ssh.CertAlgoRSASHA512v01, ssh.CertAlgoRSASHA256v01,
		}
	}
	var others []string
	for _, algorithm := range []string{
		ssh.KeyAlgoED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256,
	} {
		if slices.ContainsFunc(t.keys, func(key ssh.PublicKey) bool {
			return key.Type() == algorithm || key.Type() == ssh.KeyAlgoRSA && strings.HasPrefix(algorithm, "rsa-")
		}) {
			algorithms = append(algorithms, algorithm)
		} else {
			others = append(others, algorithm)
		}
	}
	return append(algorithms, others...)
}

func (t hostTrust) verify(address string, remote net.Addr, key ssh.PublicKey) error {
	certified := false
	if certificate, ok := key.(*ssh.Certificate); ok {
		checker := ssh.CertChecker{IsHostAuthority: func(authority ssh.PublicKey, _ string) bool {
			return hasKey(t.authorities, authority) && !hasKey(t.revoked, authority)
		}}
		certified, key = checker.CheckHostKey(address, remote, certificate) == nil, certificate.Key
	}
	fingerprint := ssh.FingerprintSHA256(key)
	line := t.host + " " + strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
	switch {
	case hasKey(t.revoked, key):
		return problem.Errorf(errDenied, "the host key of %s (%s) is marked @revoked", t.host, fingerprint).
			WithFix("give the server a new key")
	case certified || hasKey(t.keys, key):
		return nil
	case len(t.keys)+len(t.authorities) > 0:
		return problem.Errorf(errDenied, "the host key of %s has changed to %s, so this may be another server", t.host, fingerprint).
			WithFix("if its owner confirms that fingerprint, replace its line in git.knownHosts or the Secret's known_hosts with: %s", line)
	}
	return problem.Errorf(errDenied, "the host key of %s (%s) is unknown", t.host, fingerprint).
		WithFix("if that is the fingerprint that its owner publishes, add this line to git.knownHosts or the Secret's known_hosts: %s", line)
}

func hasKey(keys []ssh.PublicKey, key ssh.PublicKey) bool {
	return slices.ContainsFunc(keys, func(k ssh.PublicKey) bool { return bytes.Equal(k.Marshal(), key.Marshal()) })
}
