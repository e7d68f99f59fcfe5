package problem

import (
	"cmp"
	"net/http"

	"google.golang.org/grpc/codes"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Reason is the kind of an error. Every Reason constant of [fnfleetv1] is one, and so are those below.
// It is an error itself, so that it can be the target of [errors.Is].
type Reason string

func (r Reason) Error() string { return string(r) }

// General reasons, one for each gRPC code in use. Callers see only the code.
const (
	InvalidArgument    Reason = "invalid argument"
	Unauthenticated    Reason = "unauthenticated"
	PermissionDenied   Reason = "permission denied"
	NotFound           Reason = "not found"
	Unimplemented      Reason = "unimplemented"
	AlreadyExists      Reason = "already exists"
	FailedPrecondition Reason = "failed precondition"
	ResourceExhausted  Reason = "resource exhausted"
	Aborted            Reason = "aborted"
	Unavailable        Reason = "unavailable"
	CallerGone         Reason = "caller gone"
	CallTimedOut       Reason = "call timed out"
	Internal           Reason = "internal"
	Unknown            Reason = "unknown"
)

// Narrower reasons, which the fleet tells apart and the API does not.
const (
	// RequestStalled means that the body of a request came too slowly.
	RequestStalled Reason = "request stalled"
	// DispatcherLacksKeys means that another dispatcher, which has the fleet's seal keys, would accept the job.
	DispatcherLacksKeys Reason = "dispatcher lacks keys"
	// UploadInvalid means that an uploaded archive cannot be a function's source.
	UploadInvalid Reason = "upload invalid"
	// PodStartTimedOut means that a pod did not answer within --pod-start-timeout.
	PodStartTimedOut Reason = "pod start timed out"
	// MalformedImage means that a text is no image reference.
	MalformedImage Reason = "malformed image"
	// ImagePending means that the first lookup of an image has not ended.
	ImagePending Reason = "image pending"
)

// The exit codes of the command line, beside 0.
const (
	ExitFunction = 1
	ExitUsage    = 2
	ExitFleet    = 3
)

// mapping is how each interface reports a reason.
type mapping struct {
	code       codes.Code
	http, exit int
}

// refusals maps the reasons for which a request can fail. Any other comes from a function's failed release, and has
// the mapping of [FailedPrecondition].
var refusals = map[Reason]mapping{
	InvalidArgument:    {codes.InvalidArgument, http.StatusBadRequest, ExitUsage},
	Unauthenticated:    {codes.Unauthenticated, http.StatusUnauthorized, ExitUsage},
	PermissionDenied:   {codes.PermissionDenied, http.StatusForbidden, ExitUsage},
	NotFound:           {codes.NotFound, http.StatusNotFound, ExitUsage},
	Unimplemented:      {codes.Unimplemented, http.StatusMethodNotAllowed, ExitFleet},
	AlreadyExists:      {codes.AlreadyExists, http.StatusConflict, ExitUsage},
	FailedPrecondition: {codes.FailedPrecondition, http.StatusConflict, ExitUsage},
	ResourceExhausted:  {codes.ResourceExhausted, http.StatusTooManyRequests, ExitFleet},
	Aborted:            {codes.Aborted, http.StatusInternalServerError, ExitFleet},
	Unavailable:        {codes.Unavailable, http.StatusServiceUnavailable, ExitFleet},
	CallerGone:         {codes.Canceled, http.StatusServiceUnavailable, ExitFleet},
	CallTimedOut:       {codes.DeadlineExceeded, http.StatusGatewayTimeout, ExitFleet},
	Internal:           {codes.Internal, http.StatusInternalServerError, ExitFleet},
	Unknown:            {codes.Unknown, http.StatusInternalServerError, ExitFleet},

	// The request.
	fnfleetv1.ReasonInputTooLarge:  {codes.ResourceExhausted, http.StatusRequestEntityTooLarge, ExitUsage},
	fnfleetv1.ReasonOutputTooLarge: {codes.FailedPrecondition, http.StatusConflict, ExitUsage},
	fnfleetv1.ReasonDevTokenNeeded: {codes.PermissionDenied, http.StatusForbidden, ExitUsage},
	fnfleetv1.ReasonOutputExpired:  {codes.NotFound, http.StatusGone, ExitUsage},
	RequestStalled:                 {codes.DeadlineExceeded, http.StatusRequestTimeout, ExitFleet},
	UploadInvalid:                  {codes.InvalidArgument, http.StatusBadRequest, ExitUsage},

	// Redis and its keys.
	fnfleetv1.ReasonRedisUnavailable: {codes.Unavailable, http.StatusServiceUnavailable, ExitFleet},
	fnfleetv1.ReasonRedisMayEvict:    {codes.Unavailable, http.StatusServiceUnavailable, ExitFleet},
	fnfleetv1.ReasonNotReplicated:    {codes.Unavailable, http.StatusServiceUnavailable, ExitFleet},
	fnfleetv1.ReasonRedisFull:        {codes.ResourceExhausted, http.StatusTooManyRequests, ExitFleet},
	fnfleetv1.ReasonSealed:           {codes.FailedPrecondition, http.StatusConflict, ExitUsage},
	DispatcherLacksKeys:              {codes.Unavailable, http.StatusServiceUnavailable, ExitFleet},

	// The blob store.
	fnfleetv1.ReasonBlobStoreUnavailable: {codes.Unavailable, http.StatusServiceUnavailable, ExitFleet},
	fnfleetv1.ReasonBlobStoreFull:        {codes.ResourceExhausted, http.StatusTooManyRequests, ExitFleet},
	fnfleetv1.ReasonBlobDamaged:          {codes.DataLoss, http.StatusBadGateway, ExitFleet},

	// The function's image.
	MalformedImage:                      {codes.InvalidArgument, http.StatusBadRequest, ExitUsage},
	fnfleetv1.ReasonImageNotFound:       {codes.NotFound, http.StatusNotFound, ExitUsage},
	fnfleetv1.ReasonImageDenied:         {codes.PermissionDenied, http.StatusForbidden, ExitUsage},
	fnfleetv1.ReasonImageNotAllowed:     {codes.PermissionDenied, http.StatusForbidden, ExitUsage},
	fnfleetv1.ReasonStepUnusable:        {codes.FailedPrecondition, http.StatusConflict, ExitUsage},
	fnfleetv1.ReasonImageUnusable:       {codes.FailedPrecondition, http.StatusConflict, ExitUsage},
	fnfleetv1.ReasonRegistryUnavailable: {codes.Unavailable, http.StatusServiceUnavailable, ExitFleet},
	ImagePending:                        {codes.Unavailable, http.StatusServiceUnavailable, ExitFleet},

	// The function's source.
	fnfleetv1.ReasonBuilding:          {codes.Unavailable, http.StatusServiceUnavailable, ExitFleet},
	fnfleetv1.ReasonSourceNotFound:    {codes.FailedPrecondition, http.StatusBadGateway, ExitFunction},
	fnfleetv1.ReasonSourceDenied:      {codes.FailedPrecondition, http.StatusBadGateway, ExitFunction},
	fnfleetv1.ReasonSourceInvalid:     {codes.FailedPrecondition, http.StatusBadGateway, ExitFunction},
	fnfleetv1.ReasonSourceUnavailable: {codes.FailedPrecondition, http.StatusBadGateway, ExitFunction},
	fnfleetv1.ReasonBuildFailed:       {codes.FailedPrecondition, http.StatusBadGateway, ExitFunction},
	fnfleetv1.ReasonLoadFailed:        {codes.FailedPrecondition, http.StatusBadGateway, ExitFunction},
	fnfleetv1.ReasonFunctionFailed:    {codes.FailedPrecondition, http.StatusConflict, ExitFunction},

	// The pod that a release must start before it serves.
	fnfleetv1.ReasonPodStartFailed:      {codes.FailedPrecondition, http.StatusBadGateway, ExitUsage},
	fnfleetv1.ReasonImagePullFailed:     {codes.FailedPrecondition, http.StatusBadGateway, ExitUsage},
	fnfleetv1.ReasonUnschedulable:       {codes.FailedPrecondition, http.StatusBadGateway, ExitUsage},
	fnfleetv1.ReasonQuotaExceeded:       {codes.FailedPrecondition, http.StatusBadGateway, ExitUsage},
	fnfleetv1.ReasonArtifactUnavailable: {codes.FailedPrecondition, http.StatusBadGateway, ExitUsage},
}

// failures maps the reasons with which an accepted job can end. Any other has the mapping of FunctionFailed.
var failures = map[Reason]mapping{
	fnfleetv1.ReasonFunctionFailed:   {codes.Unavailable, http.StatusUnprocessableEntity, ExitFunction},
	fnfleetv1.ReasonStepFailed:       {codes.Unavailable, http.StatusUnprocessableEntity, ExitFunction},
	fnfleetv1.ReasonInvalidOutput:    {codes.Internal, http.StatusUnprocessableEntity, ExitFunction},
	fnfleetv1.ReasonInputTooLarge:    {codes.ResourceExhausted, http.StatusUnprocessableEntity, ExitFunction},
	fnfleetv1.ReasonOutputTooLarge:   {codes.ResourceExhausted, http.StatusUnprocessableEntity, ExitFunction},
	fnfleetv1.ReasonOutOfMemory:      {codes.ResourceExhausted, http.StatusUnprocessableEntity, ExitFunction},
	fnfleetv1.ReasonTimeout:          {codes.DeadlineExceeded, http.StatusGatewayTimeout, ExitFunction},
	fnfleetv1.ReasonDeadlineExceeded: {codes.DeadlineExceeded, http.StatusGatewayTimeout, ExitFunction},
	fnfleetv1.ReasonCancelled:        {codes.Canceled, http.StatusConflict, ExitFunction},
	fnfleetv1.ReasonInvalidCommand:   {codes.FailedPrecondition, http.StatusUnprocessableEntity, ExitUsage},
	fnfleetv1.ReasonLoadFailed:       {codes.Unavailable, http.StatusBadGateway, ExitFunction},

	fnfleetv1.ReasonPodStartFailed:      {codes.Unavailable, http.StatusBadGateway, ExitFleet},
	fnfleetv1.ReasonImagePullFailed:     {codes.Unavailable, http.StatusBadGateway, ExitFleet},
	fnfleetv1.ReasonUnschedulable:       {codes.Unavailable, http.StatusBadGateway, ExitFleet},
	fnfleetv1.ReasonQuotaExceeded:       {codes.Unavailable, http.StatusBadGateway, ExitFleet},
	fnfleetv1.ReasonEndpointUnavailable: {codes.Unavailable, http.StatusBadGateway, ExitFleet},
	fnfleetv1.ReasonArtifactUnavailable: {codes.Unavailable, http.StatusBadGateway, ExitFleet},
	fnfleetv1.ReasonPodLost:             {codes.Unavailable, http.StatusBadGateway, ExitFleet},
	fnfleetv1.ReasonWorkerLost:          {codes.Unavailable, http.StatusBadGateway, ExitFleet},
	fnfleetv1.ReasonSealed:              {codes.FailedPrecondition, http.StatusBadGateway, ExitFleet},

	fnfleetv1.ReasonBlobStoreUnavailable: {codes.Unavailable, http.StatusBadGateway, ExitFleet},
	fnfleetv1.ReasonBlobStoreFull:        {codes.ResourceExhausted, http.StatusBadGateway, ExitFleet},
	fnfleetv1.ReasonBlobDamaged:          {codes.DataLoss, http.StatusBadGateway, ExitFleet},
}

func (e *Error) mapping() mapping {
	if e.endedJob {
		return cmp.Or(failures[e.Reason], failures[fnfleetv1.ReasonFunctionFailed])
	}
	return cmp.Or(refusals[e.Reason], refusals[FailedPrecondition])
}

// HTTPStatus returns the status with which HTTP reports err, which may be nil.
func HTTPStatus(err error) int {
	if err == nil {
		return http.StatusOK
	}
	return From(err).mapping().http
}

// ExitCode returns the code with which the command line reports err, which may be nil.
func ExitCode(err error) int {
	if err == nil {
		return 0
	}
	return From(err).mapping().exit
}

// publicAs holds the narrower reasons that the API shows under a wider one.
var publicAs = map[Reason]string{
	DispatcherLacksKeys: fnfleetv1.ReasonSealed,
	UploadInvalid:       fnfleetv1.ReasonSourceInvalid,
	PodStartTimedOut:    fnfleetv1.ReasonPodStartFailed,
}

// Public returns the reason as the API shows it, or "" if the API shows none. Only the API's own reasons are capitalised.
func (r Reason) Public() string {
	if r != "" && r[0] >= 'A' && r[0] <= 'Z' {
		return string(r)
	}
	return publicAs[r]
}

var generalReasons = map[codes.Code]Reason{
	codes.InvalidArgument: InvalidArgument, codes.Unauthenticated: Unauthenticated, codes.PermissionDenied: PermissionDenied,
	codes.NotFound: NotFound, codes.Unimplemented: Unimplemented, codes.AlreadyExists: AlreadyExists,
	codes.FailedPrecondition: FailedPrecondition, codes.ResourceExhausted: ResourceExhausted, codes.Aborted: Aborted,
	codes.Unavailable: Unavailable, codes.Canceled: CallerGone, codes.DeadlineExceeded: CallTimedOut, codes.Internal: Internal,
}

// reasonFor returns the reason that a status with this public reason, which may be empty, and this code stands for.
func reasonFor(public string, code codes.Code) Reason {
	for narrow, wide := range publicAs {
		if wide == public && refusals[narrow].code == code {
			return narrow
		}
	}
	return cmp.Or(Reason(public), generalReasons[code], Unknown)
}
