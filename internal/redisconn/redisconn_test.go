package redisconn_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/fnfleet/fnfleet/internal/redisconn"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestParse(t *testing.T) {
	opts, err := redisconn.Parse("redis://user:p%2Fw%23@example.com:6380/2")
	testkit.Check(t, err)
	if opts.Addr != "example.com:6380" || opts.Username != "user" || opts.Password != "p/w#" || opts.DB != 2 {
		t.Errorf("got %+v", opts)
	}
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
			_, err := redisconn.Connect(t.Context(), &redis.Options{Addr: addr, Password: password})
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
