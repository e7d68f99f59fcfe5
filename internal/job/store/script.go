package store

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/job/queue"
)

//go:embed lua
var luaFiles embed.FS

// lua returns the source of a file in any folder under lua. No two have the same name.
func lua(name string) string {
	paths, _ := fs.Glob(luaFiles, "lua/*/"+name+".lua")
	source, _ := luaFiles.ReadFile(paths[0]) // names are constants, so the file exists
	return string(source)
}

// call is one use of a pool's script.
type call struct {
	script string // the file's name
	pool   string
	args   []any
}

// startsUnforced are the scripts that do not begin with evenIfFull. They only read, or bring new work, which a
// full Redis refuses. take and finish begin with a removal instead, which saves a command. All others run on in a full Redis:
// they end jobs, which is how it empties.
var startsUnforced = []string{"submit", "get", "list", "status", "leases", "take", "finish", "append_log", "read_log"}

var scripts sync.Map // a file's name to its *redis.Script

func (p batch) compile() *redis.Script {
	name := p[0].script
	script, ok := scripts.Load(name)
	if !ok {
		start := "evenIfFull()"
		if slices.Contains(startsUnforced, name) {
			start = ""
		}
		body := lua(name)
		if name == "list" || name == "sweep" {
			body = lua("filter") + body
		}
		script = redis.NewScript(strings.Join([]string{
			lua("postpone"), queue.Lua, lua("prelude"), lua("space"), lua("limits"), lua("lanes"), lua("revisions"), lua("pods"),
			lua("jobs"), lua("cache"), lua("log"), lua("parents"), start,
			"local function serve()", body, "end", lua("serve"),
		}, "\n"))
		scripts.Store(name, script)
	}
	return script.(*redis.Script)
}

// operands returns KEYS and ARGV as prelude.lua describes them.
func (s *Store) operands(p batch) (keys []string, args []any) {
	args = append(make([]any, 0, 1+len(p)*len(p[0].args)), len(p))
	for _, c := range p {
		args = append(args, c.args...)
	}
	return []string{s.poolKey(p[0].pool, "state")}, args
}

// reply is the answer to a call.
type reply struct {
	record record
	err    error
}

// decode returns a reply for each call. Only a take and a claim have more.
func (s *Store) decode(p batch, cmd *redis.Cmd) []reply {
	answers, err := cmd.Slice()
	if err != nil {
		return slices.Repeat([]reply{{err: fmt.Errorf("%s in Redis: %w", p[0].script, err)}}, len(p))
	}
	last := len(answers) - 1
	s.reportCompletions(p[0].pool, answers[last])
	replies := make([]reply, last)
	for i, answer := range answers[:last] {
		flat, _ := answer.([]any)
		if r := newRecord(flat); r.has("error") {
			replies[i].err = fmt.Errorf("%s in Redis: %w", p[0].script, callError(r["error"]))
		} else {
			replies[i].record = r
		}
	}
	return replies
}

// callError is the failure of one call of a batch. It is a [redis.Error].
type callError string

func (e callError) Error() string { return string(e) }
func (callError) RedisError()     {}

func (s *Store) send(ctx context.Context, p batch) []reply {
	keys, args := s.operands(p)
	return s.decode(p, p.compile().Run(ctx, s.rdb, keys, args...))
}

func (s *Store) run(ctx context.Context, c call) (record, error) {
	r := s.send(ctx, batch{c})[0]
	return r.record, r.err
}

// sendIn adds a batch to a pipeline. Once that has run, the function that it returns gives the replies.
func (s *Store) sendIn(ctx context.Context, pipe redis.Pipeliner, p batch) func() []reply {
	keys, args := s.operands(p)
	cmd := p.compile().EvalSha(ctx, pipe, keys, args...)
	return func() []reply {
		// In a pipeline, a script that Redis lacks is not sent along.
		if redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") {
			return s.send(ctx, p)
		}
		return s.decode(p, cmd)
	}
}

// runEach runs calls in one round trip, and those of one script and pool in their order. Each succeeds or fails by itself.
func (s *Store) runEach(ctx context.Context, calls []call) []reply {
	if len(calls) == 1 {
		return []reply{s.runBatched(ctx, calls[0])}
	}
	var (
		batches []batch
		places  [][]int              // of each batch's calls
		open    = map[batchKey]int{} // the batch that is not full
	)
	for i, c := range calls {
		n, ok := open[c.batchKey()]
		if !ok || len(batches[n]) == maxBatch || !slices.Contains(batchable, c.script) {
			n = len(batches)
			open[c.batchKey()], batches, places = n, append(batches, nil), append(places, nil)
		}
		batches[n], places[n] = append(batches[n], c), append(places[n], i)
	}

	pipe := s.rdb.Pipeline()
	answers := make([]func() []reply, len(batches))
	for n, p := range batches {
		answers[n] = s.sendIn(ctx, pipe, p)
	}
	_, _ = pipe.Exec(ctx) // each command holds its own error
	replies := make([]reply, len(calls))
	for n, answer := range answers {
		for k, r := range answer() {
			replies[places[n][k]] = r
		}
	}
	return replies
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

// runOnPools is [Store.runAll] for the same call on each of some pools.
func (s *Store) runOnPools(ctx context.Context, pools []PoolEntry, script string, args ...any) ([]record, error) {
	calls := make([]call, len(pools))
	for i, p := range pools {
		calls[i] = call{script: script, pool: p.ID, args: args}
	}
	return s.runAll(ctx, calls)
}
