package redisconn

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"google.golang.org/protobuf/encoding/protowire"
)

// Embedded is a Redis inside this process.
type Embedded struct {
	server   *miniredis.Miniredis
	password string
	stop     chan struct{}
	// disk is nil for one that keeps nothing.
	disk *disk
}

// Embed starts a Redis on a free loopback port. It keeps nothing when it is closed.
func Embed() (*Embedded, error) {
	e := &Embedded{server: miniredis.NewMiniRedis(), password: rand.Text(), stop: make(chan struct{})}
	// Whoever can write to Redis can run commands, and loopback is open to every local user.
	e.server.RequireAuth(e.password)
	if err := e.server.Start(); err != nil {
		return nil, fmt.Errorf("start embedded Redis: %w", err)
	}
	go e.expireKeys()
	return e, nil
}

// expireKeys moves the clock of miniredis's TTLs, which stands still by itself.
func (e *Embedded) expireKeys() {
	const step = 250 * time.Millisecond
	ticks := time.Tick(step)
	for {
		select {
		case <-ticks:
			e.server.FastForward(step)
		case <-e.stop:
			return
		}
	}
}

// URL returns the address, with its password.
func (e *Embedded) URL() string { return "redis://:" + e.password + "@" + e.server.Addr() }

// Close saves the last changes, if the server has a file, and stops it.
func (e *Embedded) Close() {
	close(e.stop)
	if e.disk != nil {
		e.disk.close()
	}
	e.server.Close()
}

const (
	// saveEvery bounds what a process that is killed loses.
	saveEvery = 500 * time.Millisecond
	// lockWait is how long a process that has just been told to stop may still hold the file.
	lockWait = 3 * time.Second
)

// bucket maps each Redis key to a record: when it expires, in Unix milliseconds as 8 bytes with 0 for never, and then its type
// and each word of its content, each behind its length as a varint. The bucket's name carries the format's version.
var bucket = []byte("keys-v1")

var (
	//go:embed disk.lua
	changesSource string
	changesScript = redis.NewScript(changesSource)
)

// ErrInUse means that another process has the file of an embedded Redis.
var ErrInUse = errors.New("another process is using it")

// disk keeps the keys of an embedded Redis in a file. It notes which keys commands change, and saves those in one
// transaction, so that the file always has the state of one moment, between two scripts.
type disk struct {
	db  *bbolt.DB
	rdb *redis.Client
	log *slog.Logger
	// failure is why the last save failed, or nil.
	failure atomic.Pointer[error]
	saving  sync.WaitGroup

	mu      sync.Mutex
	changed map[string]bool

	// Only the saving goroutine uses these. unsaved holds the records that are not in the file yet, with nil for a key that is gone.
	unsaved map[string][]byte
	expires map[string]time.Time
}

// EmbedOnDisk starts an embedded Redis with what the file at path holds, and saves its changes there.
func EmbedOnDisk(path string, log *slog.Logger) (*Embedded, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockWait})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, ErrInUse
	} else if err != nil {
		return nil, err
	}
	e, err := Embed()
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	d := &disk{db: db, log: log, changed: map[string]bool{}, unsaved: map[string][]byte{}, expires: map[string]time.Time{}}
	if err := errors.Join(d.load(e.server), d.noteChanges(e.server.Server())); err != nil {
		e.Close()
		return nil, errors.Join(err, db.Close())
	}
	// The script empties the list of changed keys, so a retry or a timeout would lose them.
	d.rdb = redis.NewClient(&redis.Options{Addr: e.server.Addr(), Password: e.password, Protocol: 2, MaxRetries: -1, ReadTimeout: -1})
	e.disk = d
	d.saving.Go(func() { d.saveUntil(e.stop) })
	return e, nil
}

// SaveError says why an embedded Redis cannot save its changes, or is nil.
func (e *Embedded) SaveError() error {
	if e.disk == nil {
		return nil
	}
	if failure := e.disk.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (d *disk) load(into *miniredis.Miniredis) error {
	return d.db.Update(func(tx *bbolt.Tx) error {
		keys, err := tx.CreateBucketIfNotExists(bucket)
		if err != nil {
			return err
		}
		return keys.ForEach(func(name, record []byte) error {
			key := string(name)
			expires, words, err := decodeRecord(record)
			if err == nil {
				err = restore(into, key, words[0], words[1:])
			}
			if err != nil {
				return fmt.Errorf("key %q: %w", key, err)
			}
			if !expires.IsZero() {
				d.expires[key] = expires
				if left := time.Until(expires); left > 0 {
					into.SetTTL(key, left)
				} else {
					into.Del(key)
				}
			}
			return nil
		})
	})
}

func restore(into *miniredis.Miniredis, key, kind string, content []string) (err error) {
	switch kind {
	case "string":
		err = into.Set(key, content[0])
	case "hash":
		into.HSet(key, content...)
	case "list":
		_, err = into.Push(key, content...)
	case "set":
		_, err = into.SetAdd(key, content...)
	case "zset":
		for pair := range slices.Chunk(content, 2) {
			score, err := strconv.ParseFloat(pair[1], 64)
			if err == nil {
				_, err = into.ZAdd(key, score, pair[0])
			}
			if err != nil {
				return err
			}
		}
	default:
		err = fmt.Errorf("unknown type %q", kind)
	}
	return err
}

// noteChanges has the server mark the keys of each command that may write, also of those that a script calls. A key is
// marked after its command has run, so that no save can take the mark and miss the change.
func (d *disk) noteChanges(srv *server.Server) error {
	var running sync.Map // the peers whose command this hook is dispatching
	srv.SetPreHook(func(peer *server.Peer, command string, args ...string) bool {
		keys := writtenKeys(command, args)
		if len(keys) == 0 || srv.IsReadOnlyCommand(command) {
			return false
		}
		if _, again := running.LoadOrStore(peer, nil); again {
			return false
		}
		srv.Dispatch(peer, append([]string{command}, args...))
		running.Delete(peer)
		d.mark(keys...)
		return true
	})
	return srv.Register("TAKECHANGEDKEYS", func(peer *server.Peer, _ string, _ []string) {
		d.mu.Lock()
		defer d.mu.Unlock()
		peer.WriteStrings(slices.Collect(maps.Keys(d.changed)))
		clear(d.changed)
	})
}

// writtenKeys returns the keys that a command changes if it is not read-only. It may return other arguments too, which is harmless.
func writtenKeys(command string, args []string) []string {
	switch command {
	case "EVAL", "EVALSHA", "SCRIPT", "PUBLISH", "SUBSCRIBE", "UNSUBSCRIBE", "PUBSUB", "AUTH", "HELLO", "CLIENT", "PING", "INFO":
		return nil
	case "DEL", "UNLINK", "MSET", "MSETNX", "RENAME", "RENAMENX", "COPY", "SMOVE", "LMOVE", "BLMOVE",
		"RPOPLPUSH", "BRPOPLPUSH", "BLPOP", "BRPOP":
		return args
	}
	return args[:min(len(args), 1)]
}

func (d *disk) mark(keys ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range keys {
		d.changed[key] = true
	}
}

func (d *disk) saveUntil(stop <-chan struct{}) {
	for ticks, last := time.Tick(saveEvery), false; !last; {
		select {
		case <-ticks:
		case <-stop:
			last = true
		}
		if err := d.save(); err == nil {
			d.failure.Store(nil)
		} else if d.failure.Swap(&err) == nil || last {
			d.log.Error("cannot save the fleet's jobs and functions", "file", d.db.Path(), "error", err)
		}
	}
}

func (d *disk) save() error {
	now := time.Now()
	for key, expires := range d.expires {
		if expires.Before(now) { // an expiry is no command, so the hook has not marked the key
			d.mark(key)
		}
	}
	changes, err := changesScript.Run(context.Background(), d.rdb, nil).Slice()
	if err != nil {
		return err
	}
	for _, change := range changes {
		d.stage(change.([]any), now)
	}
	if len(d.unsaved) == 0 {
		return nil
	}
	err = d.db.Update(func(tx *bbolt.Tx) (err error) {
		keys := tx.Bucket(bucket)
		for _, key := range slices.Sorted(maps.Keys(d.unsaved)) { // bbolt is slow to insert in any other order
			if record := d.unsaved[key]; record == nil {
				err = errors.Join(err, keys.Delete([]byte(key)))
			} else {
				err = errors.Join(err, keys.Put([]byte(key), record))
			}
		}
		return err
	})
	if err == nil {
		clear(d.unsaved)
	}
	return err
}

// stage turns an entry of the answer of disk.lua into a record for the next transaction.
func (d *disk) stage(entry []any, now time.Time) {
	key, kind := entry[0].(string), entry[1].(string)
	delete(d.expires, key)
	if kind == "none" {
		d.unsaved[key] = nil
		return
	}
	var expires int64
	if ttl, _ := strconv.ParseInt(entry[2].(string), 10, 64); ttl >= 0 {
		d.expires[key] = now.Add(time.Duration(ttl) * time.Millisecond)
		expires = d.expires[key].UnixMilli()
	}
	record := protowire.AppendString(binary.BigEndian.AppendUint64(nil, uint64(expires)), kind)
	for _, word := range entry[3:] {
		record = protowire.AppendString(record, word.(string))
	}
	d.unsaved[key] = record
}

// decodeRecord returns a key's type and then its content.
func decodeRecord(record []byte) (expires time.Time, words []string, err error) {
	errDamaged := errors.New("its record is damaged")
	if len(record) < 8 {
		return expires, nil, errDamaged
	}
	if ms := binary.BigEndian.Uint64(record); ms > 0 {
		expires = time.UnixMilli(int64(ms)) //nolint:gosec // it was written from one
	}
	for record = record[8:]; len(record) > 0; {
		word, n := protowire.ConsumeString(record)
		if n < 0 {
			return expires, nil, errDamaged
		}
		words, record = append(words, word), record[n:]
	}
	if len(words) < 2 {
		return expires, nil, errDamaged
	}
	return expires, words, nil
}

// close waits for the last save.
func (d *disk) close() {
	d.saving.Wait()
	_ = d.rdb.Close()
	_ = d.db.Close() // every transaction has been synced
}
