package calls

import (
	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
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
