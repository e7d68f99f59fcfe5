package source

import (
	"crypto/ed25519"
	"errors"
	"net"
	"testing"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"golang.org/x/crypto/ssh"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/gitkit"
)

// Each row of a table is checked against an error from the real library, so a change of wording fails here.
func TestErrorTexts(t *testing.T) {
	provoke := map[string]func(*testing.T) error{"not our ref": wantUnknownCommit, "unable to authenticate": offerUnknownKey}
	for _, texts := range []errorTexts{gitErrorTexts, sshErrorTexts} {
		for text, want := range texts {
			if provoke[text] == nil {
				t.Fatalf("no case provokes %q", text)
			}
			if got := texts.translate(provoke[text](t)); !errors.Is(got, want) {
				t.Errorf("%q: got %v, want %v", text, got, want)
			}
		}
		if got := texts.translate(net.ErrClosed); !errors.Is(got, net.ErrClosed) {
			t.Errorf("an unrelated error became %v", got)
		}
	}
}

func wantUnknownCommit(t *testing.T) error {
	t.Helper()
	server := gitkit.New(t, "127.0.0.1")
	server.Commit(map[string]string{"a": ""})
	r := testkit.Must(newRemote(t.Context(), &v1alpha1.GitSource{URL: server.HTTPURL}, Options{}))
	r.secret = map[string][]byte{"username": []byte(server.User), "password": []byte(server.Password)}
	s, refs, err := r.open(t.Context())
	testkit.Check(t, err)
	defer func() { _ = s.Close() }()

	request := packp.NewUploadPackRequestFromCapabilities(refs.Capabilities)
	request.Wants = []plumbing.Hash{{1}}
	_, err = s.UploadPack(t.Context(), request)
	return err
}

func offerUnknownKey(t *testing.T) error {
	t.Helper()
	key := testkit.Must(ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
	config := &ssh.ServerConfig{PublicKeyCallback: func(ssh.ConnMetadata, ssh.PublicKey) (*ssh.Permissions, error) {
		return nil, errors.New("unknown key")
	}}
	config.AddHostKey(key)
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _, _, _ = ssh.NewServerConn(conn, config) // it closes conn when the handshake fails
		}
	}()
	_, err := ssh.Dial("tcp", listener.Addr().String(), &ssh.ClientConfig{
		Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: ssh.FixedHostKey(key.PublicKey()),
	})
	return err
}
