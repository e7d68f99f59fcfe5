package store

import (
	"context"
	"embed"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/queue"
)

//go:embed lua/*.lua
var luaFiles embed.FS

func lua(name string) string {
	source, err := luaFiles.ReadFile("lua/" + name + ".lua")
	if err != nil {
		panic(err) // names are constants
	}
	return string(source)
}

// call is one run of a pool's script.
type call struct {
	script string // the file's name
	pool   string
	args   []any
	op     queue.Op // the asynq script that it may run inside itself
}

type scriptKey struct{ name, asynq string }

// refusable are the scripts that bring new work, or only read. All others run on in a full Redis: they end
// jobs, which is how it empties.
var refusable = []string{"submit", "get", "list", "scan", "status"}

var scripts sync.Map // scriptKey to *redis.Script

func (c call) compile() *redis.Script {
	key := scriptKey{c.script, c.op.Source}
	script, ok := scripts.Load(key)
	if !ok {
		start := "evenIfFull()"
		if slices.Contains(refusable, c.script) {
			start = ""
		}
		script = redis.NewScript(strings.Join([]string{
			"local function asynq(KEYS, ARGV)", c.op.Source, "end",
			queue.Lua, lua("prelude"), lua("pods"), lua("jobs"), lua("cache"), start, lua(c.script),
		}, "\n"))
		scripts.Store(key, script)
	}
	return script.(*redis.Script)
}

// operands returns KEYS and ARGV as prelude.lua describes them.
func (s *Store) operands(c call) (keys []string, args []any) {
	keys = append([]string{s.poolKey(c.pool, "pool")}, c.op.Keys...)
	args = make([]any, 0, 1+len(c.op.Args)+len(c.args))
	return keys, append(append(append(args, len(c.op.Args)), c.op.Args...), c.args...)
}

func (c call) decode(cmd *redis.Cmd) (record, error) {
	flat, err := cmd.Slice()
	if err != nil {
		return nil, fmt.Errorf("%s in Redis: %w", c.script, err)
	}
	return newRecord(flat), nil
}

func (s *Store) run(ctx context.Context, c call) (record, error) {
	keys, args := s.operands(c)
	return c.decode(c.compile().Run(ctx, s.rdb, keys, args...))
}

// reply is one answer of [Store.runEach].
type reply struct {
	record record
	err    error
}

// runEach runs calls in one round trip. Each succeeds or fails by itself.
func (s *Store) runEach(ctx context.Context, calls []call) []reply {
	replies := make([]reply, len(calls))
	if len(calls) == 1 {
		replies[0].record, replies[0].err = s.run(ctx, calls[0])
		return replies
	}

	pipe := s.rdb.Pipeline()
	cmds := make([]*redis.Cmd, len(calls))
	for i, c := range calls {
		keys, args := s.operands(c)
		cmds[i] = c.compile().EvalSha(ctx, pipe, keys, args...)
	}
	_, _ = pipe.Exec(ctx) // each command holds its own error
	for i, c := range calls {
		replies[i].record, replies[i].err = s.resolve(ctx, c, cmds[i])
	}
	return replies
}

// resolve returns the answer to a call in a pipeline, where a script that Redis lacks is not sent along.
func (s *Store) resolve(ctx context.Context, c call, cmd *redis.Cmd) (record, error) {
	if redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") {
		return s.run(ctx, c)
	}
	return c.decode(cmd)
}

// runAll is [Store.runEach] for callers that need every call to succeed.
func (s *Store) runAll(ctx context.Context, calls []call) ([]record, error) {
	records := make([]record, len(calls))
	for i, r := range s.runEach(ctx, calls) {
		if r.err != nil {
			return nil, r.err
		}
		records[i] = r.record
	}
	return records, nil
}
