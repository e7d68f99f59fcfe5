package calls

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/member"
	"github.com/fnfleet/fnfleet/internal/view"
)

func functionFlag(to *string) cli.Flag {
	return cmdline.Text("function", to, "only the function `NAME`")
}

func podsCommand() *cli.Command {
	var (
		function string
		watching bool
	)
	r := newRemote()
	return &cli.Command{
		Name:        "pods",
		Category:    cmdline.LookAtFleet,
		Usage:       "list pods",
		Description: cmdline.Help("With -o json, each pod also names the jobs that hold its leases.", "fnfleet pods --function shout --watch"),
		Flags:       r.flags(functionFlag(&function), watchFlag(&watching)),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) error {
			return r.list(c, watching, func() (listing, error) {
				resp, err := fleet.API().ListPods(c.Context, &fnfleetv1.ListPodsRequest{Function: function})
				return listing{[]any{"NAME", "FUNCTION", "STATE", "LEASES", "CALLS", "IDLE", "AGE"}, view.All(resp.GetPods(), podItem), view.PodsOf(resp)}, err
			})
		}),
	}
}

func podItem(p *fnfleetv1.Pod) item {
	cells := []any{p.GetName(), p.GetFunction(), p.GetState().Word(), p.GetLeases(), p.GetCalls(), age(p.GetIdleSince()), age(p.GetCreatedAt())}
	return item{cells, view.PodOf(p), p.GetPool()}
}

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
