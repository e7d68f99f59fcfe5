package client

import (
	"context"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Revisions returns a function's last ten revisions, newest first, and which of them take its new jobs.
func (c *Client) Revisions(ctx context.Context, function string) (*fnfleetv1.ListRevisionsResponse, error) {
	return c.api.ListRevisions(ctx, &fnfleetv1.ListRevisionsRequest{Function: function})
}

// Rollback has a kept revision run a function's new and waiting jobs. The revision 0 means the one before, so only
// a call that names one is safe to repeat.
func (c *Client) Rollback(ctx context.Context, function string, revision int32) (*fnfleetv1.RollbackResponse, error) {
	return c.api.Rollback(ctx, &fnfleetv1.RollbackRequest{Function: function, Revision: revision})
}

// Promote ends a function's rollout, and gives the new revision all new jobs.
func (c *Client) Promote(ctx context.Context, function string) (*fnfleetv1.Release, error) {
	resp, err := c.api.Promote(ctx, &fnfleetv1.PromoteRequest{Function: function})
	return resp.GetRelease(), err
}
