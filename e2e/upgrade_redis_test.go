//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// A fixture holds Redis's contents as commands, one on each line. A word is bare, or quoted as in Go.
var (
	commandWord = regexp.MustCompile("`[^`]*`" + `|"(\\.|[^"\\])*"|\S+`)
	bareWord    = regexp.MustCompile(`^[\w:{}./@$+=-]+$`)
)

// heartbeat matches the keys of running processes and of recent statistics, which expire soon and so are not recorded.
var heartbeat = regexp.MustCompile(`^asynq:(servers|workers)|}:(members|stats)`)

// dump returns the commands that make Redis's contents.
func dump(tb testing.TB, rdb redis.UniversalClient) string {
	tb.Helper()
	ctx := tb.Context()
	var lines strings.Builder
	write := func(words ...string) {
		for i, word := range words {
			if !bareWord.MatchString(word) {
				words[i] = fmt.Sprintf("%#q", word)
			}
		}
		fmt.Fprintln(&lines, strings.Join(words, " "))
	}
	for _, key := range slices.Sorted(slices.Values(testkit.Keys(rdb, "*"))) {
		if heartbeat.MatchString(key) {
			continue
		}
		var command []string
		switch kind := rdb.Type(ctx, key).Val(); kind {
		case "none":
		case "string":
			command = []string{"SET", key}
			if value, err := rdb.Get(ctx, key).Result(); err == nil {
				command = append(command, value)
			}
		case "list":
			command = append([]string{"RPUSH", key}, rdb.LRange(ctx, key, 0, -1).Val()...)
		case "set":
			command = append([]string{"SADD", key}, slices.Sorted(slices.Values(rdb.SMembers(ctx, key).Val()))...)
		case "zset":
			command = []string{"ZADD", key}
			for _, z := range rdb.ZRangeWithScores(ctx, key, 0, -1).Val() {
				command = append(command, strconv.FormatFloat(z.Score, 'f', -1, 64), z.Member.(string))
			}
		case "hash":
			command = []string{"HSET", key}
			fields := rdb.HGetAll(ctx, key).Val()
			for _, name := range slices.Sorted(maps.Keys(fields)) {
				command = append(command, name, fields[name])
			}
		default:
			tb.Fatalf("%s is a %s, which a fixture cannot hold", key, kind)
		}
		// A key may expire meanwhile.
		if ttl := testkit.Must(rdb.Do(ctx, "PTTL", key).Int64()); ttl != -2 {
			if write(command...); ttl >= 0 {
				write("PEXPIRE", key, fmt.Sprint(ttl))
			}
		}
	}
	return lines.String()
}

func restore(tb testing.TB, rdb redis.UniversalClient, commands string) {
	tb.Helper()
	restoreWith(tb, rdb.Pipeline(), commands)
}

func restoreWith(tb testing.TB, pipe redis.Pipeliner, commands string) {
	tb.Helper()
	ctx := tb.Context()
	for line := range strings.Lines(commands) {
		var command []any
		for _, word := range commandWord.FindAllString(line, -1) {
			if !bareWord.MatchString(word) {
				word = testkit.Must(strconv.Unquote(word))
			}
			command = append(command, word)
		}
		pipe.Do(ctx, command...)
	}
	testkit.Must(pipe.Exec(ctx))
}

// moment matches a time to the second: in RFC 3339, or as Unix has it and then with any fraction.
var moment = regexp.MustCompile(`\b(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d|\d{10}(\d{3})*\b)`)

// shift moves the times in text by whole seconds. A number counts as a time if it is near the time of the recording,
// and is not round, as a duration would be.
func shift(text string, recorded time.Time, by time.Duration) string {
	const layout = "2006-01-02T15:04:05"
	by = by.Truncate(time.Second)
	return moment.ReplaceAllStringFunc(text, func(found string) string {
		if at, err := time.Parse(layout, found); err == nil {
			return at.Add(by).Format(layout)
		}
		at := time.Unix(testkit.Must(strconv.ParseInt(found[:10], 10, 64)), 0)
		if at.Sub(recorded).Abs() > 100*24*time.Hour || strings.HasSuffix(found, "000000") {
			return found
		}
		return fmt.Sprint(at.Add(by).Unix(), found[10:])
	})
}
