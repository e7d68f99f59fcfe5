package calls

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
)

func workersCommand() *cli.Command {
	var allRoles, watching bool
	r := newRemote()
	return &cli.Command{
		Name:        "workers",
		Category:    cmdline.LookAtFleet,
		Usage:       "list workers, or all the fleet's processes",
		Description: cmdline.Help("RUNNING and DONE count attempts.", "fnfleet workers --all-roles"),
		Flags:       r.flags(cmdline.Bool("all-roles", &allRoles, "also list dispatchers and schedulers"), watchFlag(&watching)),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) error {
			return r.list(c, watching, func() (listing, error) {
				resp, err := fleet.API().ListMembers(c.Context, &fnfleetv1.ListMembersRequest{})
				members := slices.DeleteFunc(resp.GetMembers(), func(m *fnfleetv1.Member) bool { return !allRoles && !slices.Contains(m.GetRoles(), member.Worker) })
				header := []any{"NAME", "ROLES", "STATE", "RUNNING", "DONE", "AGE", "VERSION"}
				return listing{header, view.All(members, memberItem), view.Members{Members: view.All(members, view.MemberOf)}}, err
			})
		}),
	}
}

func memberItem(m *fnfleetv1.Member) item {
	state := "ready"
	if m.GetDraining() {
		state = "draining"
	}
	return item{cells: []any{m.GetName(), strings.Join(m.GetRoles(), ","), state, m.GetRunning(), m.GetDone(), age(m.GetStartedAt()), m.GetVersion()}, value: view.MemberOf(m)}
}
