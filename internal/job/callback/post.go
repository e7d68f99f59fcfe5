package callback

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"syscall"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/platform/version"
)

// maxAnswer bounds what is read of a receiver's headers, and of its body.
const maxAnswer = 64 << 10

// newTransport returns a transport that dials only what the list allows. It has no proxy, which would do the dialling
// in its place. Used without a client, it follows no redirect.
func newTransport(allow Allowlist, resolver *net.Resolver) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			host, _, _ := net.SplitHostPort(address) // the transport has joined them
			// Control sees each address as it is about to be dialled, so no second answer of DNS can differ from the one checked.
			dialer := net.Dialer{Timeout: defaultTimeout, Resolver: resolver, Control: func(_, resolved string, _ syscall.RawConn) error {
				to, err := netip.ParseAddrPort(resolved)
				if err != nil {
					return err
				}
				return allow.checkDial(host, to.Addr())
			}}
			return dialer.DialContext(ctx, network, address)
		},
		TLSHandshakeTimeout:    defaultTimeout,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxAnswer,
		MaxIdleConns:           concurrency,
		MaxIdleConnsPerHost:    takeSize,
		IdleConnTimeout:        30 * time.Second,
	}
}

// secretOf returns what signs the callbacks of one caller. With a secret for all, any caller could have the fleet
// vouch for a job of its own to the receiver of another.
func secretOf(key *seal.Key, owner string) string {
	return "whsec_" + base64.StdEncoding.EncodeToString(key.Derive("callbacks of "+owner))
}

// Secret returns the secret with which receivers verify the callbacks of a caller's jobs.
func (s *Sender) Secret(ctx context.Context, owner string) (string, error) {
	keys, err := s.cfg.Store.SigningKeys(ctx)
	if err != nil {
		return "", err
	}
	return secretOf(keys[0], owner), nil
}

// sign adds the headers of Standard Webhooks. There is a signature for each key, so that a receiver may have the old
// secret or the new one while keys are rotated.
func (s *Sender) sign(ctx context.Context, header http.Header, c *store.Callback, body []byte) error {
	keys, err := s.cfg.Store.SigningKeys(ctx)
	if err != nil {
		return err
	}
	now, signatures := time.Now(), make([]string, len(keys))
	for i, key := range keys {
		signer, err := standardwebhooks.NewWebhook(secretOf(key, c.Owner))
		if err == nil {
			signatures[i], err = signer.Sign(c.JobID, now, body)
		}
		if err != nil {
			return err
		}
	}
	header.Set(standardwebhooks.HeaderWebhookID, c.JobID)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	return nil
}

// answer is what came of a POST.
type answer struct {
	receiver   string
	status     int
	retryAfter time.Duration
	// err is nil if the receiver has accepted the callback. It quotes no more of the URL than its receiver.
	err error
}

func (s *Sender) post(ctx context.Context, c *store.Callback) (a answer) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	url, body, err := s.cfg.Store.OpenCallback(c)
	if err != nil {
		return answer{err: err}
	}
	if a.receiver, a.err = s.cfg.Allow.Check(url); a.err != nil { // the list may have changed since the job was accepted
		return a
	}
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body)) // Check has parsed the URL
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "fnfleet/"+version.Get())
	// This sends nothing. It lets the transport repeat a POST on a new connection if the receiver had closed an idle one.
	req.Header["Idempotency-Key"] = nil
	if user := req.URL.User; user != nil {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	if a.err = s.sign(ctx, req.Header, c, body); a.err != nil {
		return a
	}

	resp, err := s.transport.RoundTrip(req)
	if err != nil {
		a.err = s.explain(ctx, err)
		return a
	}
	defer func() { _ = resp.Body.Close() }()
	if a.status, a.retryAfter = resp.StatusCode, retryAfter(resp.Header); a.status/100 == 3 {
		a.err = fmt.Errorf("the receiver answered %d, and no redirect is followed", a.status)
	} else if a.status/100 != 2 {
		a.err = fmt.Errorf("the receiver answered %d", a.status)
	}
	if a.status != http.StatusSwitchingProtocols { // whose body no timeout ends
		_, _ = io.CopyN(io.Discard, resp.Body, maxAnswer) // so that the connection can be used again
	}
	return a
}

// explain words the failure of a request. It passes on only the kinds of error that cannot quote what the receiver sent, as
// that could echo the URL, or show a caller something that is not theirs.
func (s *Sender) explain(ctx context.Context, err error) error {
	if refusal, ok := errors.AsType[*problem.Error](err); ok {
		return refusal
	}
	if ctx.Err() != nil {
		return fmt.Errorf("the receiver gave no answer within %s", s.cfg.Timeout)
	}
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return untrusted
	}
	if broken, ok := errors.AsType[*net.OpError](err); ok {
		return broken
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return errors.New("the URL has https, and the receiver does not speak TLS")
	}
	return errors.New("the receiver closed the connection, or its answer is not HTTP")
}

func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(value); err == nil {
		return time.Until(at)
	}
	return 0
}
