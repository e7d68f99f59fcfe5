// Package gitkit runs a real Git server for a test: git http-backend behind basic auth, and OpenSSH's sshd.
// Each server has one repository, and listens only on the address that the test gives.
package gitkit

import (
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// Server serves one repository, whose default branch is main and which starts with no commit.
type Server struct {
	// SSHURL, PrivateKey and KnownHosts are set by [Server.ServeSSH].
	HTTPURL, SSHURL string
	// User and Password open HTTPURL.
	User, Password string
	// PrivateKey opens SSHURL. It is in OpenSSH's format, and not encrypted.
	PrivateKey string
	// KnownHosts is a line with the SSH server's Ed25519 key. The server has an ECDSA key too.
	KnownHosts string

	tb testing.TB
	// repo has a work tree, which mu guards.
	repo string
	mu   sync.Mutex
}

// New starts an HTTP server that listens on host, an address of this machine, until the test ends. It needs only Git.
func New(tb testing.TB, host string) *Server {
	tb.Helper()
	s := &Server{tb: tb, repo: filepath.Join(tb.TempDir(), "functions.git"), User: "ada", Password: rand.Text()}
	testkit.Check(tb, os.Mkdir(s.repo, 0o755))
	s.Git("init", "--initial-branch=main")
	s.serveHTTP(host)
	return s
}

// Commit writes files over those on main, commits them and returns the commit's id. A file that starts with #!
// is executable.
func (s *Server) Commit(files map[string]string) string {
	s.tb.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, content := range files {
		file, mode := filepath.Join(s.repo, name), os.FileMode(0o644)
		if strings.HasPrefix(content, "#!") {
			mode = 0o755
		}
		testkit.Check(s.tb, os.MkdirAll(filepath.Dir(file), 0o755))
		testkit.Check(s.tb, os.WriteFile(file, []byte(content), mode))
	}
	s.Git("add", "--all", "--force")
	s.Git("commit", "--allow-empty", "--message=Change the function")
	return s.Git("rev-parse", "HEAD")
}

// Tag gives the last commit an annotated tag.
func (s *Server) Tag(name string) {
	s.tb.Helper()
	s.Git("tag", "--annotate", "--message="+name, name)
}

// Dir is the repository's work tree, all of which [Server.Commit] commits.
func (s *Server) Dir() string { return s.repo }

// Git runs a command in the repository and returns its output, trimmed.
func (s *Server) Git(args ...string) string {
	s.tb.Helper()
	cmd := exec.Command("git", append([]string{"-c", "user.name=Ada", "-c", "user.email=ada@example.com", "-c", "maintenance.auto=false"}, args...)...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stderr = s.repo, environment(), &stderr
	out, err := cmd.Output()
	if err != nil {
		s.tb.Fatalf("git %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// environment keeps the machine's Git settings, and the repository that a hook runs in, away from the server.
func environment() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull}
}

func (s *Server) serveHTTP(host string) {
	s.tb.Helper()
	backend := &cgi.Handler{
		Path:   filepath.Join(s.Git("--exec-path"), "git-http-backend"),
		Env:    append(environment(), "GIT_PROJECT_ROOT="+filepath.Dir(s.repo), "GIT_HTTP_EXPORT_ALL=1"),
		Stderr: s.tb.Output(),
	}
	wantUser, wantPassword := s.User, s.Password
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != wantUser || password != wantPassword {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	})}
	listener := s.listen(host)
	go func() { _ = server.Serve(listener) }()
	s.tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(s.tb.Context()), testkit.WaitTimeout)
		defer cancel()
		_ = server.Shutdown(ctx)
	})
	s.HTTPURL = "http://" + listener.Addr().String() + "/" + filepath.Base(s.repo)
}

func (s *Server) listen(host string) net.Listener {
	s.tb.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	testkit.Check(s.tb, err)
	return listener
}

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
