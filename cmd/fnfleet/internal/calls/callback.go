package calls

import (
	"cmp"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func callbackSecretCommand() *cli.Command {
	var schedules bool
	r := newRemote()
	return &cli.Command{
		Name:     "callback-secret",
		Category: cmdline.RunFunctions,
		Usage:    "print the secret that signs the callbacks of your jobs",
		Description: cmdline.Help("Each caller has its own. Give it to the receiver's library for Standard Webhooks.",
			"WEBHOOK_SECRET=$(fnfleet callback-secret) ./receiver"),
		Flags: r.flags(cmdline.Bool("schedules", &schedules, "print that of scheduled jobs, which have no caller")),
		Action: r.action(0, 0, func(c *cli.Context, fleet *client.Client, _ []string) error {
			resp, err := fleet.API().GetCallbackSecret(c.Context, &fnfleetv1.GetCallbackSecretRequest{Schedules: schedules})
			if err != nil {
				return err
			}
			return r.output.Show(c, view.CallbackSecretOf(resp), []any{resp.GetSecret()})
		}),
	}
}

// callbackRows are the lines of "fnfleet describe" about a job's callback.
func callbackRows(job *fnfleetv1.Job) (rows [][]any) {
	callback := job.GetCallback()
	if callback == nil {
		return nil
	}
	rows = append(rows, []any{"Callback:", callback.GetReceiver() + ", " + callback.GetState().Word()})
	for _, d := range job.GetDeliveries() {
		outcome := cmp.Or(printable(d.GetError()), fmt.Sprint("the receiver answered ", d.GetStatus()))
		rows = append(rows, []any{fmt.Sprintf("Delivery %d:", d.GetNumber()), d.GetStartedAt().AsTime().Local().Format(time.RFC3339) + ", " + outcome})
	}
	if next := callback.GetNextDeliveryAt(); next != nil {
		rows = append(rows, []any{"Next delivery:", next.AsTime().Local().Format(time.RFC3339)})
	}
	return rows
}
