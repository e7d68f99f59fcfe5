package view

import (
	"time"
	"unicode/utf8"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Callback is [fnfleetv1.Callback].
type Callback struct {
	Receiver       string    `json:"receiver"`
	State          string    `json:"state"`
	NextDeliveryAt time.Time `json:"nextDeliveryAt,omitzero"`
}

func callbackOf(c *fnfleetv1.Callback) *Callback {
	if c == nil {
		return nil
	}
	return &Callback{Receiver: c.GetReceiver(), State: c.GetState().Word(), NextDeliveryAt: timeOf(c.GetNextDeliveryAt())}
}

// Delivery is [fnfleetv1.Delivery].
type Delivery struct {
	Number     int32     `json:"number"`
	StartedAt  time.Time `json:"startedAt"`
	FinishedAt time.Time `json:"finishedAt"`
	Status     int32     `json:"status,omitempty"`
	Error      string    `json:"error,omitempty"`
}

func deliveryOf(d *fnfleetv1.Delivery) Delivery {
	return Delivery{
		Number: d.GetNumber(), StartedAt: timeOf(d.GetStartedAt()), FinishedAt: timeOf(d.GetFinishedAt()), Status: d.GetStatus(), Error: d.GetError(),
	}
}

// CallbackSecret is [fnfleetv1.GetCallbackSecretResponse].
type CallbackSecret struct {
	Secret string `json:"secret"`
}

// CallbackSecretOf converts the answer.
func CallbackSecretOf(r *fnfleetv1.GetCallbackSecretResponse) CallbackSecret {
	return CallbackSecret{Secret: r.GetSecret()}
}

// Event is the body of a callback, with the three fields that Standard Webhooks recommends.
type Event struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      EndedJob  `json:"data"`
}

// EndedJob is a job less the parts that can be long: its log, its results and its history.
type EndedJob struct {
	Job
	Output *string `json:"output,omitempty"`
}

// EventOf describes the end of a job. It includes the output if that is whole, and text.
func EventOf(j *fnfleetv1.Job, output []byte) Event {
	job := EndedJob{Job: JobOf(j)}
	job.Log, job.Results, job.History, job.Callback, job.Deliveries = "", nil, nil, nil, nil
	if int64(len(output)) == j.GetOutputSize() && utf8.Valid(output) {
		job.Output = new(string(output))
	}
	return Event{Type: "job." + job.State, Timestamp: job.FinishedAt, Data: job}
}
