package store

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/proto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/queue"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
)

// The callback of a job that has ended is a task of the asynq queue "FLEET.callbacks", under the job's id. It holds all that is
// to be sent, and so outlives the job. Beside asynq's own fields it has group (its receiver), created, due, size, owner,
// url and body (sealed with urlKey and bodyKey), deliveries, and while it is leased id, token and taken.
//
// The queue's other keys start with "fnfleet:{FLEET.callbacks}:". An empty queue has none.
//
//	usage  hash: count and bytes of all callbacks; and for each receiver sending:NAME and window:NAME (see callbacks.lua)
//	ready  sorted set of the receivers with room in their window, by when their next callback is due
//	sizes  sorted set of all receivers, by the bytes of their callbacks
//
// A job's own record has callback (its URL, sealed, in base64), receiver, callbackTries, and deliveries: a protobuf Job that
// has only those and the callback's state.

// callbacksID stands where the keys of a pool have the pool's id.
const callbacksID = "callbacks"

var callbacksScript = redis.NewScript(queue.Lua + "\n" + lua("callbacks"))

// CallbackQueue names the asynq queue of the callbacks.
func (s *Store) CallbackQueue() string { return s.Queue(callbacksID) }

func (s *Store) runOnCallbacks(ctx context.Context, args ...any) ([]any, error) {
	answer, err := callbacksScript.Run(ctx, s.rdb, []string{s.poolKey(callbacksID, "usage")}, args...).Slice()
	if err != nil {
		return nil, fmt.Errorf("%s callbacks in Redis: %w", args[0], err)
	}
	return answer, nil
}

// Target is where a job's callback goes.
type Target struct {
	URL string
	// Receiver is the URL's scheme, host and port. It is not sealed.
	Receiver string
}

// sealedURL returns the field callback of a job's record.
func (sub *Submission) sealedURL() string {
	return base64.StdEncoding.EncodeToString(sub.Key.Seal([]byte(sub.Callback.URL), place(sub.ID, "", "callback")))
}

// sealedField is a value as Redis has it, with the id of its key.
type sealedField struct{ keyID, value string }

func (s *Store) open(field sealedField, jobID, name string) ([]byte, error) {
	key, err := s.cfg.Keys.Find(field.keyID)
	var plain []byte
	if err == nil {
		plain, err = key.Open([]byte(field.value), place(jobID, "", name))
	}
	if err != nil {
		return nil, fmt.Errorf("the callback of job %s %w", jobID, err)
	}
	return plain, nil
}

func (r record) callbackURL() sealedField {
	url, _ := base64.StdEncoding.DecodeString(r["callback"]) // if it is damaged, it does not open either
	return sealedField{keyID: r["sealKey"], value: string(url)}
}

// callbackTarget returns the callback of a job's record as it was submitted.
func (s *Store) callbackTarget(id string, r record) (Target, error) {
	url, err := s.open(r.callbackURL(), id, "callback")
	return Target{URL: string(url), Receiver: r["receiver"]}, err
}

// showCallback sets a job's callback and its deliveries.
func showCallback(job *fnfleetv1.Job, receiver, deliveries string) {
	if receiver != "" {
		job.Callback = &fnfleetv1.Callback{Receiver: receiver, State: fnfleetv1.CallbackState_CALLBACK_STATE_PENDING}
		_ = proto.UnmarshalOptions{Merge: true}.Unmarshal([]byte(deliveries), job) // a job is shown whether or not they can be read
	}
}

// groupOf names a receiver's group, in letters that are safe in any key.
func groupOf(receiver string) string {
	hash := sha256.Sum256([]byte(receiver))
	return hex.EncodeToString(hash[:10])
}

// NewCallback is a job that has ended, with what its receiver is to get.
type NewCallback struct {
	Job  *Job
	Body []byte
}

// AddCallbacks enqueues the callbacks that are not in the queue yet. It never refuses one: [Store.TakeCallbacks] says
// for which receivers no more jobs should be accepted.
func (s *Store) AddCallbacks(ctx context.Context, callbacks ...NewCallback) (err error) {
	args, writes := []any{"add"}, []write{}
	for _, c := range callbacks {
		// The URL is copied as it is and the body gets the current key, so that a key which is missing holds up no other callback.
		var key *seal.Key
		if c.Job.callbackURL.keyID != "" {
			if key, err = s.cfg.Keys.Current(); err != nil {
				return err
			}
		}
		id := c.Job.GetId()
		args = append(args, id, groupOf(c.Job.GetCallback().GetReceiver()), c.Job.GetOwner(),
			c.Job.callbackURL.keyID, c.Job.callbackURL.value, key.ID(), key.Seal(c.Body, place(id, "", "callback body")))
		writes = append(writes, write{queue.TaskKey(s.CallbackQueue(), id), "created", anyValue})
	}
	if _, err := s.runOnCallbacks(ctx, args...); err != nil {
		return err
	}
	return s.confirm(ctx, writes...)
}

// HasCallbacks reports whether the queue has any.
func (s *Store) HasCallbacks(ctx context.Context) (bool, error) {
	n, err := s.rdb.Exists(ctx, s.poolKey(callbacksID, "usage")).Result()
	return n > 0, err
}

// Callback is a leased task of the queue.
type Callback struct {
	JobID, Owner string
	// Age is how long it had been in the queue when it was leased.
	Age time.Duration
	// Deliveries are the last tries, oldest first.
	Deliveries []*fnfleetv1.Delivery

	token     string
	url, body sealedField
}

// OpenCallback unseals what is to be sent, and where to.
func (s *Store) OpenCallback(c *Callback) (url string, body []byte, err error) {
	plainURL, err := s.open(c.url, c.JobID, "callback")
	if err == nil {
		body, err = s.open(c.body, c.JobID, "callback body")
	}
	return string(plainURL), body, err
}

// CallbackLoad is what the queue holds.
type CallbackLoad struct {
	Count, Bytes int64
	// Wait is how long it is until another take could find something.
	Wait time.Duration

	allFull bool
	full    map[string]bool
}

// IsFull reports whether a receiver's callbacks take as much space as is still free.
func (l *CallbackLoad) IsFull(receiver string) bool {
	return l.allFull || len(l.full) > 0 && l.full[groupOf(receiver)]
}

// TakeCallbacks leases up to limit callbacks that are due. One that is not settled within lease is due again. maxBytes is the
// space of the queue.
func (s *Store) TakeCallbacks(ctx context.Context, limit int, lease time.Duration, maxBytes int64) ([]*Callback, *CallbackLoad, error) {
	answer, err := s.runOnCallbacks(ctx, "take", NewToken(), limit, lease.Microseconds(), maxBytes)
	if err != nil {
		return nil, nil, err
	}
	list := func(item any) []any {
		flat, _ := item.([]any)
		return flat
	}
	state := newRecord(list(answer[0]))
	load := &CallbackLoad{Count: state.int("count"), Bytes: state.int("bytes"), Wait: state.duration("wait"), full: map[string]bool{}}
	load.allFull = load.Bytes >= maxBytes
	for _, group := range list(answer[1]) {
		load.full[fmt.Sprint(group)] = true
	}
	var taken []*Callback
	for _, fields := range answer[2:] {
		r, history := newRecord(list(fields)), &fnfleetv1.Job{}
		_ = proto.Unmarshal([]byte(r["deliveries"]), history) // it is sent whether or not they can be read
		taken = append(taken, &Callback{
			JobID: r["id"], Owner: r["owner"], Age: r.duration("taken") - r.duration("created"), Deliveries: history.GetDeliveries(),
			token: r["token"], url: sealedField{r["urlKey"], r["url"]}, body: sealedField{r["bodyKey"], r["body"]},
		})
	}
	return taken, load, nil
}

// SettleCallback ends a lease after a try, which is the last of c.Deliveries, and shows those on the job. A callback that
// is still pending is due again after pause.
func (s *Store) SettleCallback(ctx context.Context, c *Callback, state *fnfleetv1.Callback, pause time.Duration) error {
	deliveries, err := proto.Marshal(&fnfleetv1.Job{Callback: state, Deliveries: c.Deliveries})
	if err != nil {
		return fmt.Errorf("encode the deliveries of job %s: %w", c.JobID, err)
	}
	how, again := "refused", ""
	if state.GetState() == fnfleetv1.CallbackState_CALLBACK_STATE_DELIVERED {
		how = "accepted"
	} else if state.GetState() == fnfleetv1.CallbackState_CALLBACK_STATE_PENDING {
		again = micros(pause)
	}
	// The job comes first. If this dispatcher dies between the two, another sends the callback again, and the job is not left pending.
	if _, err := s.runFor(ctx, "deliveries", c.JobID, c.Deliveries[len(c.Deliveries)-1].GetNumber(), how == "accepted", deliveries); err != nil {
		return err
	}
	_, err = s.runOnCallbacks(ctx, "settle", c.JobID, c.token, how, again, deliveries)
	return err
}

// ReturnCallback ends a lease without counting a try, so that another dispatcher sends the callback at once.
func (s *Store) ReturnCallback(ctx context.Context, c *Callback) error {
	deliveries, _ := proto.Marshal(&fnfleetv1.Job{Deliveries: c.Deliveries}) // they have just been decoded
	_, err := s.runOnCallbacks(ctx, "settle", c.JobID, c.token, "unsent", "0", deliveries)
	return err
}

// SigningKeys returns the keys that callback secrets are derived from, the current one first. They are the fleet's seal keys.
// A fleet that has none keeps a key in Redis, beside the plain jobs that it vouches for, so that all dispatchers agree on it.
func (s *Store) SigningKeys(ctx context.Context) ([]*seal.Key, error) {
	keys := s.cfg.Keys
	if !keys.Shared() {
		name := s.fleetKey("signingKey")
		line, err := s.rdb.Get(ctx, name).Bytes()
		if errors.Is(err, redis.Nil) {
			if err = s.rdb.SetNX(ctx, name, seal.Generate(), 0).Err(); err == nil {
				line, err = s.rdb.Get(ctx, name).Bytes()
			}
		}
		if keys, err = seal.Open(func() ([]byte, error) { return line, err }); err != nil {
			return nil, fmt.Errorf("read the key that signs callbacks in Redis: %w", err)
		}
	}
	return keys.All()
}
