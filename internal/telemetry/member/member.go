// Package member lists a fleet's processes, for people to look at. No job's safety rests on the list: a worker only
// asks it whether another has a key that it lacks.
//
// "fnfleet:{FLEET}:members" is a hash of name to protobuf Member, and "fnfleet:{FLEET}:members:seen" a sorted set of the
// names by their last report. Both expire when nobody reports.
package member

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// The roles of a member.
const (
	Dispatcher = "dispatcher"
	Worker     = "worker"
	Scheduler  = "scheduler"
)

// Silence is how long a member is listed after its last report.
const Silence = 10 * time.Second

var (
	//go:embed members.lua
	scriptSource string
	script       = redis.NewScript(scriptSource)
)

// NewName returns a name for this process. It is short because every job's record holds its worker's.
func NewName() string {
	host, _ := os.Hostname() // the name then begins with "host"
	host, _, _ = strings.Cut(host, ".")
	return fmt.Sprintf("%.40s-%s", cmp.Or(strings.ToValidUTF8(host, ""), "host"), strings.ToLower(rand.Text()[:5]))
}

// Directory is the list of a fleet's members.
type Directory struct {
	rdb  redis.UniversalClient
	keys []string
}

// NewDirectory returns the directory of a fleet.
func NewDirectory(rdb redis.UniversalClient, fleet string) *Directory {
	key := "fnfleet:{" + fleet + "}:members"
	return &Directory{rdb: rdb, keys: []string{key, key + ":seen"}}
}

func (d *Directory) run(ctx context.Context, action, name string, record []byte) ([]string, error) {
	answer, err := script.Run(ctx, d.rdb, d.keys, action, Silence.Milliseconds(), name, record).StringSlice()
	if err != nil {
		return nil, fmt.Errorf("%s members in Redis: %w", action, err)
	}
	return answer, nil
}

// Report adds a member, or updates it.
func (d *Directory) Report(ctx context.Context, m *fnfleetv1.Member) error {
	record, err := proto.Marshal(m)
	if err == nil {
		_, err = d.run(ctx, "enter", m.GetName(), record)
	}
	return err
}

// Leave removes a member at once.
func (d *Directory) Leave(ctx context.Context, name string) error {
	_, err := d.run(ctx, "remove", name, nil)
	return err
}

// WorkersWithKey counts the workers with --seal-keys that have the key of an id, and those that have only others.
func (d *Directory) WorkersWithKey(ctx context.Context, id string) (with, without int64, err error) {
	members, err := d.List(ctx)
	for _, m := range members {
		if slices.Contains(m.GetSealKeys(), id) {
			with++
		} else if len(m.GetSealKeys()) > 0 {
			without++
		}
	}
	return with, without, err
}

// List returns the members, in order of role and age.
func (d *Directory) List(ctx context.Context) ([]*fnfleetv1.Member, error) {
	flat, err := d.run(ctx, "list", "", nil)
	if err != nil {
		return nil, err
	}
	var members []*fnfleetv1.Member
	for pair := range slices.Chunk(flat, 2) {
		m := &fnfleetv1.Member{}
		if err := proto.Unmarshal([]byte(pair[0]), m); err != nil {
			return nil, fmt.Errorf("decode a member: %w", err)
		}
		seen, _ := strconv.ParseFloat(pair[1], 64) // it is a score
		m.SeenAt = timestamppb.New(time.UnixMilli(int64(seen)))
		members = append(members, m)
	}
	slices.SortFunc(members, func(a, b *fnfleetv1.Member) int {
		return cmp.Or(slices.Compare(a.GetRoles(), b.GetRoles()),
			a.GetStartedAt().AsTime().Compare(b.GetStartedAt().AsTime()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return members, nil
}
