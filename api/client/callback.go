package client

import (
	"context"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// WithCallback has the fleet send a signed POST to a URL when the job has ended. The URL must match its --allow-callback.
func WithCallback(url string) JobOption {
	return func(spec *fnfleetv1.JobSpec) { spec.Callback = url }
}

// CallbackSecret returns the secret that signs the callbacks of this caller's jobs, as the libraries of Standard Webhooks take it.
func (c *Client) CallbackSecret(ctx context.Context) (string, error) {
	resp, err := c.API().GetCallbackSecret(ctx, &fnfleetv1.GetCallbackSecretRequest{})
	return resp.GetSecret(), err
}
