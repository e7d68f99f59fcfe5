// Package schedule works out the times of spec.schedules (times.go), holds the rules for what becomes of each (state.go), and
// keeps that in Redis (store.go). It submits nothing.
//
// Every scheduler waits for every schedule in memory, and records the times that have come. Dispatchers are notified, and give
// each run a job under an idempotency key made of its schedule and its time. Both change a [State] only by compare-and-swap, so
// any number of them may try at once, and one that dies or stalls holds nothing.
//
// The keys start with "fnfleet:{FLEET}:schedules", and so share the catalog's Cluster slot. Each is indexed by [ID]:
//
//	:lines  hash: a schedule's cron line and since when it has had it, which the catalog writes with the function (define.lua)
//	:state  hash: its State, from when its first time has come
//	:due    sorted set of the schedules that have work for a dispatcher, by when
package schedule

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/notify"
)

var (
	// DefineScript holds the Lua function with which the catalog's script starts and ends schedules.
	//go:embed define.lua
	DefineScript string
	//go:embed read.lua
	readSource string
	readScript = redis.NewScript(readSource)
	//go:embed swap.lua
	swapSource string
	swapScript = redis.NewScript(swapSource)
	//go:embed claim.lua
	claimSource string
	claimScript = redis.NewScript(claimSource)
)

// ErrNotFound means that the catalog has no such schedule.
var ErrNotFound = errors.New("no such schedule")

// ID names a schedule in a fleet.
type ID struct{ Function, Name string }

func (id ID) String() string { return id.Function + "/" + id.Name }

// Keys returns a fleet's keys, in the order in which the scripts take them.
func Keys(fleet string) []string {
	prefix := "fnfleet:{" + fleet + "}:schedules"
	return []string{prefix + ":lines", prefix + ":state", prefix + ":due"}
}

// Store is the state of one fleet's schedules. It is safe for concurrent use.
type Store struct {
	rdb     redis.UniversalClient
	keys    []string
	channel string
	onOver  func(ID, Run)
}

// NewStore returns the store of a fleet. onOver is told of each run that this process has seen to its end.
func NewStore(rdb redis.UniversalClient, fleet string, onOver func(ID, Run)) *Store {
	return &Store{rdb: rdb, keys: Keys(fleet), channel: "fnfleet:" + fleet + ":schedules", onOver: onOver}
}

// storedLine is what define.lua writes.
type storedLine struct {
	Cron    string      `json:"cron"`
	Zone    string      `json:"zone"`
	Since   int64       `json:"since,string"`
	Earlier *storedLine `json:"earlier"`
}

func (l *storedLine) parse() (period, error) {
	if l == nil {
		return period{}, nil
	}
	zone, err := Zone(l.Zone)
	if err != nil {
		return period{}, err
	}
	since := time.UnixMicro(l.Since).UTC()
	times, err := Parse(l.Cron, zone, since)
	return period{times, since}, err
}

// Get returns a schedule's state, or [ErrNotFound].
func (s *Store) Get(ctx context.Context, id ID) (*State, error) {
	state, _, _, err := s.read(ctx, id)
	return state, err
}

// read returns a state, and the line and the state as Redis has them.
func (s *Store) read(ctx context.Context, id ID) (state *State, rawLine, rawState string, err error) {
	answer, err := readScript.Run(ctx, s.rdb, s.keys, id.String()).StringSlice()
	if err != nil {
		return nil, "", "", fmt.Errorf("read schedule %s in Redis: %w", id, err)
	}
	if rawLine, rawState = answer[1], answer[2]; rawLine == "" {
		return nil, "", "", ErrNotFound
	}
	now, _ := strconv.ParseInt(answer[0], 10, 64) // the script wrote it
	state = &State{Now: time.UnixMicro(now).UTC()}
	var line storedLine
	if err = json.Unmarshal([]byte(rawLine), &line); err == nil && rawState != "" {
		err = json.Unmarshal([]byte(rawState), state)
	}
	var badLine, badEarlier error
	state.line, badLine = line.parse()
	state.earlier, badEarlier = line.Earlier.parse()
	if err = errors.Join(err, badLine, badEarlier); err != nil {
		return nil, "", "", fmt.Errorf("schedule %s in Redis: %w", id, err)
	}
	return state, rawLine, rawState, nil
}

// Update applies change to a schedule's state, and returns the result. It starts again whenever another process has been
// quicker, so change may run several times, even on a state that has its effect already.
func (s *Store) Update(ctx context.Context, id ID, change func(*State) error) (*State, error) {
	for {
		state, rawLine, rawState, err := s.read(ctx, id)
		if err != nil {
			return nil, err
		}
		before := state.encode()
		if err := change(state); err != nil {
			return nil, err
		}
		due := ""
		if state.HasWork() {
			due = strconv.FormatInt(state.Due.UnixMicro(), 10)
		} else {
			state.Due = time.Time{}
		}
		if state.encode() == before {
			return state, nil
		}
		state.Write = rand.Text()
		swapped, err := swapScript.Run(ctx, s.rdb, s.keys, id.String(), rawLine, rawState, state.encode(), due, s.channel).Bool()
		if err != nil {
			return nil, fmt.Errorf("write schedule %s in Redis: %w", id, err)
		}
		if swapped {
			for _, run := range state.over {
				s.onOver(id, run)
			}
			return state, nil
		}
	}
}

func (s *State) encode() string {
	encoded, _ := json.Marshal(s) // it holds only text, numbers and times of this era
	return string(encoded)
}

// Claim returns up to most schedules that have work for a dispatcher, and hides them from other claims for some seconds.
// wait is the time until the next is due, and negative if none has any work.
func (s *Store) Claim(ctx context.Context, most int) (ids []ID, wait time.Duration, err error) {
	answer, err := claimScript.Run(ctx, s.rdb, s.keys, most, lease.Microseconds()).StringSlice()
	if err != nil {
		return nil, 0, fmt.Errorf("claim schedules in Redis: %w", err)
	}
	for _, member := range answer[1:] {
		function, name, _ := strings.Cut(member, "/")
		ids = append(ids, ID{function, name})
	}
	micros, _ := strconv.ParseInt(answer[0], 10, 64) // the script wrote it
	return ids, time.Duration(micros) * time.Microsecond, nil
}

// OnDue calls wake whenever [Store.Claim] may have a new answer.
func (s *Store) OnDue(ctx context.Context, wake func()) (*notify.Listener, error) {
	return notify.Listen(ctx, s.rdb, notify.Handlers{s.channel: func(string) { wake() }}, wake)
}
