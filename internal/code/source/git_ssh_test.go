//go:build e2e

package source_test

import (
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/fnfleet/fnfleet/internal/code/source"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/gitkit"
)

func init() {
	transports["ssh"] = func(s *gitkit.Server) (string, source.Options) {
		s.ServeSSH("127.0.0.1")
		return s.SSHURL, secret(files{"ssh-privatekey": s.PrivateKey, "known_hosts": s.KnownHosts})
	}
}

func TestGitPrivateKeys(t *testing.T) {
	t.Parallel()
	server := gitkit.New(t, "127.0.0.1")
	server.ServeSSH("127.0.0.1")
	server.Commit(files{"a": ""})
	s := repository(server.SSHURL, "", "")
	s.Git.KnownHosts = server.KnownHosts
	opens := func(keys files) {
		t.Helper()
		_, err := source.Look(t.Context(), &s, secret(keys))
		testkit.Check(t, err)
	}
	for _, key := range fromWindows(server.PrivateKey) {
		opens(files{"key": key, "password": "unused"})
	}
	encrypted := encode(testkit.Must(ssh.ParseRawPrivateKey([]byte(server.PrivateKey))), "open sesame")
	opens(files{"key": encrypted, "password": "open sesame\n"})

	wantFailure(t, s, secret(files{"key": encrypted}), denied, "add its passphrase")
	wantFailure(t, s, secret(files{"key": encrypted, "password": hidden}), denied, "does not decrypt")
	wantFailure(t, s, secret(files{"key": encode(newKey(), "")}), denied, "refused the key", "deploy key")
	wantFailure(t, s, secret(files{"key": hidden}), denied, "cannot read")
	wantFailure(t, s, secret(files{"password": hidden}), denied, "neither ssh-privatekey nor key")
	s.Git.Secret = ""
	wantFailure(t, s, source.Options{}, denied, "needs a private key")
}

func TestGitHostKeys(t *testing.T) {
	t.Parallel()
	server := gitkit.New(t, "127.0.0.1")
	server.ServeSSH("127.0.0.1")
	server.Commit(files{"a": ""})
	s := repository(server.SSHURL, "", "")
	look := func(known string) error {
		_, err := source.Look(t.Context(), &s, secret(files{"key": server.PrivateKey, "known_hosts": known}))
		return err
	}
	host, key, _ := strings.Cut(strings.TrimSpace(server.KnownHosts), " ")
	_, _, public, _, _, err := ssh.ParseKnownHosts([]byte(server.KnownHosts))
	testkit.Check(t, err)
	other := string(ssh.MarshalAuthorizedKey(testkit.Must(ssh.NewPublicKey(newKey().Public()))))
	_, port, _ := strings.Cut(host, "]:")

	for _, known := range append(fromWindows(server.KnownHosts),
		string(testkit.Must(exec.Command("ssh-keyscan", "-H", "-t", "ecdsa", "-p", port, "127.0.0.1").Output())),
		"# a comment\n\n"+host+" "+other+"example.com,"+host+"\t"+key+" a comment of many words",
		knownhosts.HashHostname(host)+" "+key,
		"[127.0.0.?]:* "+key,
	) {
		if err := look(known); err != nil {
			t.Errorf("%q: %v", known, err)
		}
	}
	for _, known := range []string{"", "127.0.0.1 " + key, "*,!" + host + " " + key} {
		wantError(t, look(known), denied, "unknown", ssh.FingerprintSHA256(public), host+" "+key)
	}
	wantError(t, look(host+" "+other), denied, "has changed", ssh.FingerprintSHA256(public))
	wantError(t, look(server.KnownHosts+"@revoked * "+key), denied, "@revoked")
	wantError(t, look(server.KnownHosts+hidden), denied, "known_hosts in the Secret git", "line 2")
}
