package redisconn_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func onDisk(t *testing.T, path string) (*redisconn.Embedded, *redis.Client) {
	t.Helper()
	server := testkit.Must(redisconn.EmbedOnDisk(path, slog.New(slog.DiscardHandler)))
	return server, testkit.Connect(t, server.URL())
}

func contents(t *testing.T, rdb *redis.Client) map[string]string {
	t.Helper()
	ctx, all := t.Context(), map[string]string{}
	for _, key := range rdb.Keys(ctx, "*").Val() {
		content := map[string]func() any{
			"string": func() any { return rdb.Get(ctx, key).Val() },
			"hash":   func() any { return rdb.HGetAll(ctx, key).Val() },
			"list":   func() any { return rdb.LRange(ctx, key, 0, -1).Val() },
			"set":    func() any { return slices.Sorted(slices.Values(rdb.SMembers(ctx, key).Val())) },
			"zset":   func() any { return rdb.ZRangeWithScores(ctx, key, 0, -1).Val() },
		}[rdb.Type(ctx, key).Val()]()
		all[key] = fmt.Sprintf("%#v, expires: %t", content, rdb.PTTL(ctx, key).Val() > 0)
	}
	return all
}

func TestTheEmbeddedRedisReopensAsItWas(t *testing.T) {
	t.Parallel()
	path, dice := filepath.Join(t.TempDir(), "redis.db"), rand.New(rand.NewPCG(1, 2))
	pick := func(kind string) string { return fmt.Sprint(kind, dice.IntN(4)) }
	word := func() string { return []string{"", "a", "b\r\n", "\x00\xff", "1.10"}[dice.IntN(5)] }
	anyKey := func() string { return pick([]string{"string", "hash", "list", "set", "zset"}[dice.IntN(5)]) }
	var was map[string]string
	for round := range 12 {
		server, rdb := onDisk(t, path)
		if diff := cmp.Diff(was, contents(t, rdb)); round > 0 && diff != "" {
			t.Fatalf("round %d (-closed +reopened):\n%s", round, diff)
		}
		for range 40 {
			commands := [][]any{
				{"SET", pick("string"), word()}, {"HSET", pick("hash"), word(), word()}, {"HDEL", pick("hash"), word()},
				{"RPUSH", pick("list"), word()}, {"LMOVE", pick("list"), pick("list"), "LEFT", "RIGHT"}, {"RPOPLPUSH", pick("list"), pick("list")},
				{"SADD", pick("set"), word()}, {"SREM", pick("set"), word()}, {"RENAME", pick("set"), pick("set")},
				{"ZADD", pick("zset"), fmt.Sprint(1798675200000000 + dice.Int64N(1e6)), word()}, {"ZADD", pick("zset"), "+inf", word()},
				{"PEXPIRE", anyKey(), "3600000"}, {"PERSIST", anyKey()}, {"DEL", anyKey(), anyKey()},
			}
			command := commands[dice.IntN(len(commands))]
			if dice.IntN(2) == 0 {
				command = append([]any{"EVAL", "return redis.call(unpack(ARGV))", 0}, command...)
			}
			rdb.Do(t.Context(), command...) // some find no key, which changes nothing
		}
		if was = contents(t, rdb); len(was) == 0 {
			t.Fatal("nothing was written")
		}
		server.Close()
	}
}

func TestAKeyExpiresWhileTheEmbeddedRedisIsClosed(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "redis.db")
	server, rdb := onDisk(t, path)
	testkit.Check(t, errors.Join(rdb.Set(t.Context(), "brief", "", 300*time.Millisecond).Err(), rdb.Set(t.Context(), "lasting", "", time.Hour).Err()))
	server.Close()
	testkit.Eventually(t, "only the lasting key is left", func() bool {
		server, rdb := onDisk(t, path)
		defer server.Close()
		return slices.Equal(rdb.Keys(t.Context(), "*").Val(), []string{"lasting"})
	})
}

func TestAFileThatIsInUseOrDamagedIsRefused(t *testing.T) {
	t.Parallel()
	path, log := filepath.Join(t.TempDir(), "redis.db"), slog.New(slog.DiscardHandler)
	server, _ := onDisk(t, path)
	if _, err := redisconn.EmbedOnDisk(path, log); !errors.Is(err, redisconn.ErrInUse) {
		t.Errorf("a second server got %v", err)
	}
	server.Close()
	testkit.Check(t, os.WriteFile(path, []byte("not a database"), 0o600))
	if _, err := redisconn.EmbedOnDisk(path, log); err == nil || string(testkit.Must(os.ReadFile(path))) != "not a database" {
		t.Errorf("a damaged file should be refused and left as it is, and the error is %v", err)
	}
}
