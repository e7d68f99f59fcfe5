package roles

import (
	"log/slog"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
)

// Settings takes the flags of every role, for a command that plays none.
type Settings struct {
	role  *role
	plays string
	Flags []cli.Flag
}

// NewSettings returns those of roles that nobody has set. The help shows only the main flags.
func NewSettings() *Settings {
	s := &Settings{role: newRole(fleet.AllRoles), plays: "all"}
	s.role.redis.url = defaultRedis
	s.Flags = append(cmdline.ShowOnly(s.role.flags(), "redis", "fleet", "backend", "config"),
		cmdline.Choice("for", &s.plays, []string{"all", member.Dispatcher, member.Worker, member.Scheduler}, "check what the `ROLE` needs"))
	return s
}

// Resolve returns the options that the role would start with.
func (s *Settings) Resolve(c *cli.Context, log *slog.Logger) (*fleet.Options, error) {
	r := s.role
	if r.Log = log; s.plays != "all" {
		r.Roles = fleet.Roles{Dispatcher: s.plays == member.Dispatcher, Worker: s.plays == member.Worker, Scheduler: s.plays == member.Scheduler}
	}
	return r.Options, r.resolve(c)
}
