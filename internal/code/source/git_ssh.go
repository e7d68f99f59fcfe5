package source

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/pktline"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"golang.org/x/crypto/ssh"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// sshSession replaces go-git's SSH transport, which reads the machine's SSH settings and cannot cancel a handshake.
type sshSession struct {
	remote     *remote
	command    *ssh.Session
	in         io.Writer
	out        io.ReadCloser
	stderr     prefixWriter
	asked      bool // whether a pack was requested
	disconnect func()
}

func (r *remote) dialSSH(ctx context.Context) (_ session, err error) {
	key, err := r.privateKey()
	if err != nil {
		return nil, err
	}
	known, err := r.knownHosts()
	if err != nil {
		return nil, err
	}
	address := net.JoinHostPort(r.url.Hostname(), cmp.Or(r.url.Port(), "22"))
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	// Closing the connection ends whatever waits on it.
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	s := &sshSession{remote: r, disconnect: func() { stop(); _ = conn.Close() }}
	defer func() {
		if err != nil {
			s.disconnect()
		}
	}()

	user, trust := cmp.Or(r.url.User.Username(), "git"), known.of(address)
	client, channels, requests, err := ssh.NewClientConn(conn, address, &ssh.ClientConfig{
		User:              user,
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(key)},
		HostKeyCallback:   trust.verify,
		HostKeyAlgorithms: trust.algorithms(),
	})
	if errors.Is(sshErrorTexts.translate(err), errKeyRefused) {
		return nil, problem.Errorf(errDenied, "%s refused the key in the Secret %s (%s) for the user %s",
			r.shown, r.git.Secret, ssh.FingerprintSHA256(key.PublicKey()), user).
			WithFix("add its public key to the repository as a deploy key, or correct the user in git.url")
	} else if err != nil {
		return nil, err
	}
	return s, s.start(ssh.NewClient(client, channels, requests))
}

func (r *remote) privateKey() (ssh.Signer, error) {
	name := r.git.Secret
	if name == "" {
		return nil, problem.Errorf(errDenied, "%s needs a private key", r.shown).
			WithFix("put it in a Secret as ssh-privatekey, and name that in git.secret")
	}
	pem := []byte(strings.TrimSpace(cmp.Or(r.secretValue("ssh-privatekey"), r.secretValue("key"))))
	if len(pem) == 0 {
		return nil, problem.Errorf(errDenied, "the Secret %s has neither ssh-privatekey nor key", name).
			WithFix("add the private key, or for a password use an HTTPS URL")
	}
	key, err := ssh.ParsePrivateKey(pem)
	if _, encrypted := errors.AsType[*ssh.PassphraseMissingError](err); encrypted {
		if r.secretValue("password") == "" {
			return nil, problem.Errorf(errDenied, "the private key in the Secret %s is encrypted", name).
				WithFix("add its passphrase as password")
		}
		key, err = ssh.ParsePrivateKeyWithPassphrase(pem, []byte(r.secretValue("password")))
	}
	switch {
	case errors.Is(err, x509.IncorrectPasswordError):
		return nil, problem.Errorf(errDenied, "the password in the Secret %s does not decrypt its private key", name).
			WithFix("correct it")
	case err != nil:
		return nil, problem.Errorf(errDenied, "cannot read the private key in the Secret %s (%v)", name, err).
			WithFix("give the file that ssh-keygen wrote, with its line breaks, and not the .pub")
	}
	return key, nil
}

func (r *remote) knownHosts() (knownHosts, error) {
	own, err := parseKnownHosts(r.git.KnownHosts)
	if err != nil {
		return nil, err
	}
	more, err := parseKnownHosts(string(r.secret["known_hosts"]))
	if err != nil {
		return nil, problem.From(fmt.Errorf("known_hosts in the Secret %s: %w", r.git.Secret, err))
	}
	return append(own, more...), nil
}

func (s *sshSession) start(client *ssh.Client) (err error) {
	if s.command, err = client.NewSession(); err != nil {
		return err
	}
	if s.in, err = s.command.StdinPipe(); err != nil {
		return err
	}
	out, err := s.command.StdoutPipe()
	if err != nil {
		return err
	}
	s.out, s.command.Stderr = limitedStream{io.NopCloser(out), &s.remote.budget}, &s.stderr
	repository := s.remote.url.Path
	// Git writes a path in a home folder as ssh://HOST/~USER/PATH.
	if strings.HasPrefix(repository, "/~") {
		repository = repository[1:]
	}
	return s.command.Start("git-upload-pack '" + strings.NewReplacer(`'`, `'\''`, `!`, `'\!'`).Replace(repository) + "'")
}

func (s *sshSession) AdvertisedReferencesContext(context.Context) (*packp.AdvRefs, error) {
	refs := packp.NewAdvRefs()
	err := refs.Decode(s.out)
	if refusal, ok := errors.AsType[*pktline.ErrorLine](err); ok {
		return nil, s.refused(refusal.Text)
	}
	if errors.Is(err, packp.ErrEmptyInput) {
		if _, failed := errors.AsType[*ssh.ExitError](s.command.Wait()); failed {
			return nil, s.refused(s.stderr.text.String())
		}
	}
	if err == nil && refs.IsEmpty() {
		err = packp.ErrEmptyAdvRefs
	}
	return refs, err
}

// refused passes on the server's words, which alone tell a missing repository from a forbidden one.
func (s *sshSession) refused(words string) error {
	words = strings.Join(strings.Fields(words), " ")
	return problem.Errorf(errNotFound, "there is no repository %s that this key may read (the server says %.300q)", s.remote.shown, words).
		WithFix("check git.url and the key's access")
}

func (s *sshSession) UploadPack(_ context.Context, request *packp.UploadPackRequest) (*packp.UploadPackResponse, error) {
	s.asked = true
	if err := request.UploadRequest.Encode(s.in); err != nil {
		return nil, err
	}
	if err := pktline.NewEncoder(s.in).EncodeString("done\n"); err != nil {
		return nil, err
	}
	response := packp.NewUploadPackResponse(request)
	return response, response.Decode(s.out)
}

func (s *sshSession) Close() error {
	// This tells the server that nothing is wanted, so that it logs no failure at each poll.
	if !s.asked {
		_, _ = s.in.Write(pktline.FlushPkt)
	}
	s.disconnect()
	return nil
}

// prefixWriter keeps the start of what is written to it, and discards the rest.
type prefixWriter struct{ text bytes.Buffer }

func (w *prefixWriter) Write(p []byte) (int, error) {
	const most = 1024
	w.text.Write(p[:min(len(p), most-w.text.Len())])
	return len(p), nil
}
