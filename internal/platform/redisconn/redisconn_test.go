package redisconn_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestParse(t *testing.T) {
	for url, want := range map[string]string{
		"redis://user:p%2Fw%23@example.com:6380/2":               `single [example.com:6380] "" user:p/w# db=2 tls=false sentinel=: name=`,
		"rediss://example.com?server_name=r&pool_size=3\r\n":     `single [example.com:6379] "" : db=0 tls=true sentinel=: name=r`,
		"unix:///run/redis.sock?db=1":                            `single [/run/redis.sock] "" : db=1 tls=false sentinel=: name=`,
		"redis+cluster://:p@w@a:7000,b, [::1]:7002/":             `cluster [a:7000 b:6379 [::1]:7002] "" :p@w db=0 tls=false sentinel=: name=`,
		"rediss+sentinel://u:p@a,b:1/jobs/3?sentinel_password=s": `sentinel [a:26379 b:1] "jobs" u:p db=3 tls=true sentinel=:s name=`,
	} {
		c, err := redisconn.Parse(url)
		testkit.Check(t, err)
		got := fmt.Sprintf("%s %v %q %s:%s db=%d tls=%t sentinel=%s:%s name=%s",
			c.Kind, c.Addrs, c.Master, c.Username, c.Password, c.DB, c.TLSConfig != nil, c.SentinelUsername, c.SentinelPassword, c.ServerName)
		if got != want {
			t.Errorf("%q gives\n%s, want\n%s", url, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, url := range []string{"redis://u:p@h:1/2?pool_size=1", "rediss+sentinel://a,b:1/m/1?sentinel_password=p", "redis+cluster://[::1]:1,b", "unix:///s"} {
		f.Add(url)
	}
	f.Fuzz(func(t *testing.T, url string) {
		c, err := redisconn.Parse(url)
		if err != nil {
			// The same few messages serve every URL, so none can give a password away.
			if _, again := redisconn.Parse(url); !errors.Is(again, err) {
				t.Errorf("the error %q was made for this URL", err)
			}
		} else if len(c.Addrs) == 0 || slices.Contains(c.Addrs, "") || (c.Kind == redisconn.Sentinel) != (c.Master != "") || c.Kind == redisconn.Cluster && c.DB != 0 {
			t.Errorf("got %+v", c)
		}
	})
}

func TestParseErrorsHideThePassword(t *testing.T) {
	// Every password holds "zq" or "77".
	for name, tc := range map[string]struct{ url, fix string }{
		"another scheme":           {"http://:zq@example.com", "redis://"},
		"no scheme":                {"zq:zq@example.com", "redis://"},
		"a bad port":               {"redis://:zq@example.com:port", "HOST:PORT"},
		"a bad database":           {"redis://:zq@example.com/first", "[/DB]"},
		"an unknown option":        {"redis://:zq@example.com?speed=1", "option"},
		"no host":                  {"redis://:zq", "HOST"},
		"several hosts":            {"redis://:zq@a:1,b:2", "redis+cluster://"},
		"no master":                {"redis+sentinel://:zq@a:1,b:2", "/MASTER"},
		"an empty host":            {"redis+sentinel://:zq@a:1,/jobs", "/MASTER"},
		"a slash, and sentinels":   {"redis+sentinel://:77/zq@a/jobs", "percent-encode"},
		"a cluster's database":     {"redis+cluster://:zq@a/1", "no database"},
		"that, as an option":       {"redis+cluster://:zq@a?db=1", "no database"},
		"a slash in the password":  {"redis://:zq/zq@example.com", "percent-encode"},
		"digits, then a slash":     {"redis://:77/zq@example.com", "percent-encode"},
		"a percent sign":           {"redis://:%zq@example.com", "percent-encode"},
		"digits, then a question":  {"redis://:77?zq@example.com", "percent-encode"},
		"digits, then a hash sign": {"redis://:77#zq@example.com", "percent-encode"},
	} {
		t.Run(name, func(t *testing.T) {
			opts, err := redisconn.Parse(tc.url)
			if err == nil {
				t.Fatalf("got the address %s, want an error", opts.Addr)
			}
			if got := err.Error(); strings.Contains(got, "zq") || strings.Contains(got, "77") || !strings.Contains(got, tc.fix) {
				t.Errorf("got %q, want the fix %q and nothing of the password", got, tc.fix)
			}
		})
	}
}

func TestEmbeddedDemandsItsPassword(t *testing.T) {
	addr := testkit.EmbeddedRedis(t).Options().Addr
	for name, password := range map[string]string{
		"none":             "",
		"another server's": testkit.EmbeddedRedis(t).Options().Password,
	} {
		t.Run(name, func(t *testing.T) {
			_, err := testkit.Must(redisconn.Parse("redis://:" + password + "@" + addr)).Connect(t.Context())
			if !redis.IsAuthError(err) {
				t.Fatalf("got error %v, want a refusal", err)
			}
			if got := err.Error(); !strings.Contains(got, addr) || password != "" && strings.Contains(got, password) {
				t.Errorf("got %q, want the address and not the password", got)
			}
		})
	}
}

func TestEmbeddedExpiresKeys(t *testing.T) {
	rdb := testkit.EmbeddedRedis(t)
	testkit.Check(t, rdb.Set(t.Context(), "lasting", "1", time.Hour).Err())
	testkit.Check(t, rdb.Set(t.Context(), "brief", "1", time.Millisecond).Err())
	testkit.Eventually(t, "the brief key expires", func() bool { return testkit.Must(rdb.Exists(t.Context(), "brief").Result()) == 0 })
	if rdb.Exists(t.Context(), "lasting").Val() != 1 {
		t.Error("the lasting key expired too")
	}
}

// serveRaw gives each connection to handle, and then closes it.
func serveRaw(t *testing.T, handle func(*net.TCPConn)) (address string) {
	t.Helper()
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				handle(conn.(*net.TCPConn))
				_ = conn.Close()
			}()
		}
	}()
	return listener.Addr().String()
}

func TestEachFailureToConnectHasItsFix(t *testing.T) {
	pair := testkit.Must(testkit.Must(testkit.Must(certs.Derive("redis")).Issue(x509.ExtKeyUsageServerAuth, "localhost")).Pair())
	locked := serveRaw(t, func(conn *net.TCPConn) {
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if strings.HasPrefix(lines.Text(), "*") { // a command begins
				_, _ = io.WriteString(conn, "-NOAUTH Authentication required.\r\n")
			}
		}
	})
	closes := serveRaw(t, func(conn *net.TCPConn) {
		_ = conn.CloseWrite()
		_, _ = io.Copy(io.Discard, conn)
	})
	resets := serveRaw(t, func(conn *net.TCPConn) {
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.SetLinger(0)
	})
	mutual := serveRaw(t, func(conn *net.TCPConn) {
		_ = tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert}).Handshake()
		_, _ = io.Copy(io.Discard, conn)
	})
	for url, want := range map[string]string{
		"redis://" + locked:                        "check the USER:PASSWORD@",
		"redis+sentinel://" + locked + "/jobs":     "sentinel_password=",
		"rediss://" + mutual + "?skip_verify=true": "give tls.crt and tls.key",
		"redis://" + closes:                        "begin its URL with rediss",
		"redis://" + resets:                        "begin its URL with rediss",
		"redis+sentinel://" + closes + "/jobs":     "begin its URL with rediss",
		"redis+sentinel://" + resets + "/jobs":     "begin its URL with rediss",
		"redis+cluster://" + closes:                "begin its URL with rediss",
		"redis+cluster://" + resets:                "begin its URL with rediss",
	} {
		cfg := testkit.Must(redisconn.Parse(url))
		cfg.MaxRetries = -1
		_, err := cfg.Connect(t.Context())
		if err == nil || !strings.Contains(problem.From(err).Fix, want) {
			t.Errorf("%s: got %v, want the fix %q", url, err, want)
		}
	}
}

func TestAwaitRetriesOnlyTemporaryErrors(t *testing.T) {
	for name, tc := range map[string]struct {
		wait, cancelAfter time.Duration
		err               error
		tries             int
	}{
		"success":         {time.Minute, time.Hour, nil, 1},
		"a lasting fault": {time.Minute, time.Hour, errors.New("malformed"), 1},
		"no wait":         {0, time.Hour, io.EOF, 1},
		"an outage":       {2500 * time.Millisecond, time.Hour, io.EOF, 4},
		"a stop":          {time.Minute, 1500 * time.Millisecond, io.EOF, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(redisconn.WithWait(t.Context(), tc.wait, testkit.Log(t)), tc.cancelAfter)
			defer cancel()
			tries := 0
			_, err := redisconn.Await(ctx, func(context.Context) (any, error) { tries++; return nil, tc.err })
			if !errors.Is(err, tc.err) || tries != tc.tries {
				t.Errorf("%s: got %v after %d tries, want %v after %d", name, err, tries, tc.err, tc.tries)
			}
		})
	}
}
