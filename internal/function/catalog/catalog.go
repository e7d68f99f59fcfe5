// Package catalog stores a fleet's functions, their builds and their revisions in Redis, and keeps a copy in memory so that a warm call costs
// no round trip. It finds the function that a name or an image reference means. It neither validates definitions nor looks
// images up: packages definition and resolve do.
//
// Each entry has one owning source: the API, a path of files or a cluster. The fleet's built-in functions are
// not stored; a definition of the same name shadows one.
package catalog

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/schedule"
	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
)

// Sources of entries. A path of files is "file:PATH", and a controller's is "WORD:NAMESPACE".
const (
	SourceAPI     = "api"
	SourceBuiltin = "builtin"
	// SourceImage marks the entry of an image that has no definition. Such an entry is never stored.
	SourceImage = "image"
)

// format is the version of a stored definition.
const format = 1

// Indexes into Catalog.keys, in the order in which the scripts take their keys.
const (
	keyEntries = iota
	keyOwners
	keyVersion
	keyWarmed
	keyBuilds
	keyLogs
	keyRoutings
	keyRevisions
)

var (
	//go:embed write.lua
	writeSource string
	writeScript = redis.NewScript(schedule.DefineScript + writeSource)
	//go:embed read.lua
	readSource string
	readScript = redis.NewScript(readSource)
)

// Catalog is one fleet's functions. It is safe for concurrent use.
type Catalog struct {
	rdb     redis.UniversalClient
	keys    []string
	channel string
	// scheduleKeys are written together with a definition.
	scheduleKeys []string
	// loaded is the key of the set of sources that have been read completely.
	loaded  string
	current atomic.Pointer[Snapshot]
	// recording is a lock that a caller can stop waiting for.
	recording chan struct{}
}

// New returns a catalog that knows the built-in functions, and the rest once it is refreshed.
func New(rdb redis.UniversalClient, fleet string) *Catalog {
	key := "fnfleet:{" + fleet + "}:catalog"
	c := &Catalog{rdb: rdb, channel: "fnfleet:" + fleet + ":catalog", loaded: key + ":loaded", scheduleKeys: schedule.Keys(fleet), recording: make(chan struct{}, 1)}
	c.keys = []string{key, key + ":owners", key + ":version", key + ":warmed", key + ":builds", key + ":logs", key + ":routings", key + ":revisions"}
	c.current.Store(newSnapshot("", nil))
	return c
}

type stored struct {
	Format   int                `json:"v"`
	Function *v1alpha1.Function `json:"function"`
}

// Current returns the copy in memory.
func (c *Catalog) Current() *Snapshot { return c.current.Load() }

// Refresh returns the catalog as it is in Redis now.
func (c *Catalog) Refresh(ctx context.Context) (*Snapshot, error) {
	// Of two refreshes that overlap, the slower must not put back an older copy.
	for {
		known := c.current.Load()
		latest, err := c.read(ctx, known)
		if err != nil {
			return nil, fmt.Errorf("read the catalog in Redis: %w", err)
		}
		if c.current.CompareAndSwap(known, latest) {
			if latest != known {
				close(known.outdated)
			}
			return latest, nil
		}
	}
}

func (c *Catalog) read(ctx context.Context, known *Snapshot) (*Snapshot, error) {
	version, err := c.rdb.Get(ctx, c.keys[keyVersion]).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return nil, err
	}
	if version == known.version {
		return known, nil
	}

	// This is a script because a full Redis refuses a transaction, even one that only reads.
	hashes, err := readScript.Run(ctx, c.rdb, []string{c.keys[keyEntries], c.keys[keyOwners], c.keys[keyBuilds], c.keys[keyRoutings]}).Slice()
	if err != nil {
		return nil, err
	}
	values, owners, builds, routings := fieldsOf(hashes[0]), fieldsOf(hashes[1]), fieldsOf(hashes[2]), fieldsOf(hashes[3])
	var entries []*Entry
	for name, value := range values {
		digits, definition, _ := strings.Cut(value, " ")
		revision, err := strconv.ParseInt(digits, 10, 64)
		if old := known.byName[name]; old != nil && old.Revision == revision && old.storedBuild == builds[name] && old.storedRouting == routings[name] {
			entries = append(entries, old)
			continue
		}
		var s stored
		if err = errors.Join(err, json.Unmarshal([]byte(definition), &s)); err != nil {
			return nil, fmt.Errorf("function %q: %w", name, err)
		}
		if s.Format != format {
			return nil, fmt.Errorf("function %q has format %d and this release reads %d: upgrade fnfleet", name, s.Format, format)
		}
		entry := newEntry(s.Function, owners[name], revision)
		if entry.storedBuild = builds[name]; entry.storedBuild != "" {
			if err := json.Unmarshal([]byte(entry.storedBuild), &entry.Build); err != nil {
				return nil, fmt.Errorf("the build of function %q: %w", name, err)
			}
		}
		if entry.storedRouting = routings[name]; entry.storedRouting != "" {
			if err := json.Unmarshal([]byte(entry.storedRouting), &entry.Routing); err != nil {
				return nil, fmt.Errorf("the revisions of function %q: %w", name, err)
			}
		}
		entries = append(entries, entry)
	}
	return newSnapshot(version, entries), nil
}

func fieldsOf(hash any) map[string]string {
	flat, _ := hash.([]any)
	fields := make(map[string]string, len(flat)/2)
	for pair := range slices.Chunk(flat, 2) {
		fields[pair[0].(string)] = pair[1].(string)
	}
	return fields
}

// Follow keeps the copy in memory fresh until stop is called. It refreshes on each notification, and at every
// poll interval unless that is 0.
func (c *Catalog) Follow(ctx context.Context, poll time.Duration) (stop func(), err error) {
	changed := notify.NewSignal()
	listener, err := notify.Listen(ctx, c.rdb, notify.Handlers{c.channel: func(string) { changed.Notify() }}, changed.Notify)
	if err != nil {
		return nil, err
	}
	if _, err := redisconn.Await(ctx, c.Refresh); err != nil {
		listener.Close()
		return nil, err
	}

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ticks := time.Tick(poll); changed.Wait(ctx, ticks); {
			_, _ = c.Refresh(ctx) // while Redis is away the copy serves, and the next round tries again
		}
	}()
	return func() {
		cancel()
		listener.Close()
		<-done
	}, nil
}

// Resolve returns the function that a name or an image reference means. See [Snapshot.Resolve].
func (c *Catalog) Resolve(ctx context.Context, q Query) (*Entry, error) {
	if entry, err := c.current.Load().Resolve(q); err == nil {
		return entry, nil
	}
	// It may have been defined a moment ago, through another replica.
	latest, err := c.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	return latest.Resolve(q)
}

// OwnedError names the source that owns an entry. It is the cause when a write fails with [problem.FailedPrecondition].
type OwnedError struct{ Name, Source string }

func (e *OwnedError) Error() string {
	return fmt.Sprintf("function %q is defined by %s", e.Name, e.Source)
}

// Put defines functions and removes others in one step, on behalf of the API. The functions must be valid,
// with defaults filled in.
func (c *Catalog) Put(ctx context.Context, functions []*v1alpha1.Function, remove ...string) (*Snapshot, error) {
	return c.write(ctx, SourceAPI, "put", functions, remove)
}

// Delete removes definitions that came from the API, or with force any.
func (c *Catalog) Delete(ctx context.Context, force bool, names ...string) error {
	mode := "put"
	if force {
		mode = "force"
	}
	_, err := c.write(ctx, SourceAPI, mode, nil, names)
	return err
}

// Sync replaces all the functions of a source.
func (c *Catalog) Sync(ctx context.Context, source string, functions []*v1alpha1.Function) error {
	_, err := c.write(ctx, source, "sync", functions, nil)
	return err
}

// MarkLoaded records that the catalog has all that a source defines, which may be nothing.
func (c *Catalog) MarkLoaded(ctx context.Context, source string) error {
	return c.rdb.SAdd(ctx, c.loaded, source).Err()
}

// Loaded reports whether a source has been marked. If so, the copy in memory has its functions.
func (c *Catalog) Loaded(ctx context.Context, source string) (bool, error) {
	loaded, err := c.rdb.SIsMember(ctx, c.loaded, source).Result()
	if loaded {
		_, err = c.Refresh(ctx)
	}
	return loaded, err
}

func (c *Catalog) write(ctx context.Context, source, mode string, functions []*v1alpha1.Function, remove []string) (*Snapshot, error) {
	args := []any{c.channel, source, mode}
	for _, f := range functions {
		definition, err := json.Marshal(stored{Format: format, Function: f})
		if err != nil {
			return nil, fmt.Errorf("encode function %q: %w", f.Name, err)
		}
		args = append(args, f.Name, definition)
	}
	for _, name := range remove {
		args = append(args, name, "")
	}
	owned, err := writeScript.Run(ctx, c.rdb, slices.Concat(c.keys, c.scheduleKeys), args...).StringSlice()
	if err != nil {
		return nil, fmt.Errorf("write the catalog in Redis: %w", err)
	}
	if len(owned) > 0 {
		return nil, problem.Wrap(problem.FailedPrecondition, &OwnedError{Name: owned[0], Source: owned[1]})
	}
	return c.Refresh(ctx)
}

// WarmUp returns the entry of the image that a profile warms up.
func (e *Entry) WarmUp() *Entry {
	return Undeclared(e.Function.Spec.Pods.WarmUp, v1alpha1.ProtocolKRM, e)
}

// Cold returns the profiles that name an image to warm up, and have changed since that was last done.
func (c *Catalog) Cold(ctx context.Context, s *Snapshot) ([]*Entry, error) {
	profiles := slices.DeleteFunc(s.Entries(), func(e *Entry) bool { return e.Function.Spec.Pods.WarmUp == "" })
	if len(profiles) == 0 {
		return nil, nil
	}
	warmed, err := c.rdb.HGetAll(ctx, c.keys[keyWarmed]).Result()
	if err != nil {
		return nil, fmt.Errorf("read the catalog in Redis: %w", err)
	}
	isWarm := func(e *Entry) bool { return warmed[e.Function.Name] == strconv.FormatInt(e.Revision, 10) }
	return slices.DeleteFunc(profiles, isWarm), nil
}

// Warmed records that a profile's image has been warmed up, so that [Catalog.Cold] omits it until the profile changes.
func (c *Catalog) Warmed(ctx context.Context, profile *Entry) error {
	return c.rdb.HSet(ctx, c.keys[keyWarmed], profile.Function.Name, profile.Revision).Err()
}
