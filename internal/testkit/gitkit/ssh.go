package gitkit

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// sshdPath is absolute because sshd demands that, and is not on an ordinary user's PATH.
const sshdPath = "/usr/sbin/sshd"

// sshdConfig lets the one key in, to fetch the one repository. Any other path gets Git's answer for a missing one.
const sshdConfig = `HostKey "%[1]s/ed25519"
HostKey "%[1]s/ecdsa"
AuthorizedKeysFile "%[1]s/authorized_keys"
AuthenticationMethods publickey
StrictModes no
UsePAM no
DisableForwarding yes
PermitTTY no
PermitUserRC no
SetEnv GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null
ForceCommand case "$SSH_ORIGINAL_COMMAND" in *"'%[2]s'") exec git upload-pack '%[2]s';; *) exec git upload-pack '%[1]s/missing';; esac
`

// ServeSSH also serves the repository over SSH. It starts an sshd for each connection, as inetd does, so no port is chosen before it is bound.
func (s *Server) ServeSSH(host string) {
	s.tb.Helper()
	if _, err := os.Stat(sshdPath); err != nil {
		s.tb.Fatalf("this test needs openssh-server: %v", err)
	}
	if os.Geteuid() == 0 {
		// Root's sshd confines its child here. The service manager would make it.
		testkit.Check(s.tb, os.MkdirAll("/run/sshd", 0o755))
	}
	hostKey, hostPublic := newKey()
	userKey, userPublic := newKey()
	dir := s.tb.TempDir()
	for name, content := range map[string][]byte{
		"config":          fmt.Appendf(nil, sshdConfig, dir, s.repo),
		"ed25519":         hostKey,
		"ecdsa":           encodeKey(testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))),
		"authorized_keys": ssh.MarshalAuthorizedKey(userPublic),
	} {
		testkit.Check(s.tb, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}

	listener := s.listen(host)
	var running sync.WaitGroup
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { s.runSSHD(conn.(*net.TCPConn), dir) })
		}
	})
	s.tb.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
		if log, err := os.ReadFile(filepath.Join(dir, "log")); err == nil && s.tb.Failed() {
			s.tb.Logf("sshd:\n%s", log)
		}
	})

	address := listener.Addr().String()
	s.SSHURL = "ssh://" + testkit.Must(user.Current()).Username + "@" + address + s.repo
	s.PrivateKey = string(userKey)
	s.KnownHosts = knownhosts.Line([]string{address}, hostPublic) + "\n"
}

func (s *Server) runSSHD(conn *net.TCPConn, dir string) {
	defer func() { _ = conn.Close() }()
	socket := testkit.Must(conn.File())
	defer func() { _ = socket.Close() }()
	cmd := exec.CommandContext(s.tb.Context(), sshdPath, "-i", "-f", filepath.Join(dir, "config"), "-E", filepath.Join(dir, "log"))
	cmd.Stdin, cmd.Stdout = socket, socket
	_ = cmd.Run()
	// This ends the children of an sshd that was killed.
	_ = conn.CloseRead()
}

func newKey() (private []byte, public ssh.PublicKey) {
	key, secret, _ := ed25519.GenerateKey(nil)
	return encodeKey(secret), testkit.Must(ssh.NewPublicKey(key))
}

func encodeKey(key crypto.PrivateKey) []byte {
	return pem.EncodeToMemory(testkit.Must(ssh.MarshalPrivateKey(key, "")))
}
