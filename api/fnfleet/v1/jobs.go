// Package fnfleetv1 is the fleet's gRPC API. Most programs reach it through package client.
package fnfleetv1

import (
	"strings"

	"google.golang.org/grpc/status"
)

// Values of [Error.Reason].
const (
	// ReasonFunctionFailed means that the function exited with a code other than 0, or died of a signal.
	// A server answered with an error, or with a fatal result.
	ReasonFunctionFailed = "FunctionFailed"
	// ReasonStepFailed means that a step of a pipeline could not run, or that its job failed, was cancelled or lost its output.
	ReasonStepFailed = "StepFailed"
	// ReasonInvalidOutput means that a KRM function exited with 0 but printed no ResourceList.
	ReasonInvalidOutput = "InvalidOutput"
	// ReasonOutputTooLarge means that the function printed more than the payload limit. With a FailedPrecondition status, it
	// means that a job's output is too large for one message, and must be read as a stream.
	ReasonOutputTooLarge = "OutputTooLarge"
	// ReasonTimeout means that an attempt outlasted its timeout.
	ReasonTimeout = "Timeout"
	// ReasonDeadlineExceeded means that the job did not end by its deadline.
	ReasonDeadlineExceeded = "DeadlineExceeded"
	// ReasonCancelled means that someone cancelled the job, or that its synchronous caller left.
	ReasonCancelled = "Cancelled"
	// ReasonInvalidCommand means that the function's command is missing or cannot be executed.
	ReasonInvalidCommand = "InvalidCommand"
	// ReasonPodStartFailed means that a pod did not start, for a cause that may pass.
	ReasonPodStartFailed = "PodStartFailed"
	// ReasonImagePullFailed means that the machine that runs pods could not pull the image.
	ReasonImagePullFailed = "ImagePullFailed"
	// ReasonUnschedulable means that no node has room for a pod, or suits it.
	ReasonUnschedulable = "Unschedulable"
	// ReasonQuotaExceeded means that a ResourceQuota refused a pod.
	ReasonQuotaExceeded = "QuotaExceeded"
	// ReasonOutOfMemory means that the function passed its pod's memory limit.
	ReasonOutOfMemory = "OutOfMemory"
	// ReasonPodLost means that the pod died during the job's last attempt.
	ReasonPodLost = "PodLost"
	// ReasonWorkerLost means that the worker died during the job's last attempt.
	ReasonWorkerLost = "WorkerLost"
	// ReasonEndpointUnavailable means that a worker cannot connect to the function's endpoint.
	ReasonEndpointUnavailable = "EndpointUnavailable"
	// ReasonSealed means that a worker cannot unseal the job's input, or a dispatcher its result.
	ReasonSealed = "Sealed"
	// ReasonLoadFailed means that the runtime could not load the handler.
	ReasonLoadFailed = "LoadFailed"
	// ReasonArtifactUnavailable means that a function's code cannot be stored, or read from where it was stored.
	ReasonArtifactUnavailable = "ArtifactUnavailable"
	// ReasonPaused means that a queued job waits for its function to be resumed. No job ends with it.
	ReasonPaused = "Paused"
	// ReasonResultsFull means that a queued job waits because its function's results fill their space. No job ends with it.
	ReasonResultsFull = "ResultsFull"
	// ReasonRateLimit means that a queued job waits for its turn under spec.rate. No job ends with it, or with the next two.
	ReasonRateLimit = "RateLimit"
	// ReasonKeyConcurrencyLimit means that a queued job's key has as many jobs running as spec.perKey.concurrency allows.
	ReasonKeyConcurrencyLimit = "KeyConcurrencyLimit"
	// ReasonKeyRateLimit means that a queued job waits for its key's turn under spec.perKey.rate.
	ReasonKeyRateLimit = "KeyRateLimit"
	// ReasonCanaryHalted means that a queued job's revision is a canary that has failed too often, and waits for a scheduler's verdict.
	ReasonCanaryHalted = "CanaryHalted"
	// ReasonHandedBack is that of an [Attempt] whose call had begun, and which its worker gave up at no cost to the job.
	ReasonHandedBack = "HandedBack"
)

// Reasons why a revision of a function's source does not serve. See [Build].
const (
	// ReasonSourceNotFound means that there is no such repository, ref, folder, file or URL.
	ReasonSourceNotFound = "SourceNotFound"
	// ReasonSourceDenied means that credentials are missing or wrong, or that an SSH server's key is not the known one.
	ReasonSourceDenied = "SourceDenied"
	// ReasonSourceInvalid means that the source is too large, fails its checksum or reaches outside its folder.
	ReasonSourceInvalid = "SourceInvalid"
	// ReasonSourceUnavailable means that the source's server is out of reach.
	ReasonSourceUnavailable = "SourceUnavailable"
	// ReasonBuildFailed means that the build's command failed.
	ReasonBuildFailed = "BuildFailed"
	// ReasonBuilding means that the first revision is not ready yet.
	ReasonBuilding = "Building"
)

// Reasons that concern the store of large inputs and outputs.
const (
	// ReasonBlobStoreUnavailable means that the store is out of reach, or that a process has another or none. It refuses a large
	// job, and an accepted one waits with it.
	ReasonBlobStoreUnavailable = "BlobStoreUnavailable"
	// ReasonBlobStoreFull is the same for a store that has no room.
	ReasonBlobStoreFull = "BlobStoreFull"
	// ReasonBlobDamaged means that an input or output is missing from the store, or is not as it was written.
	ReasonBlobDamaged = "BlobDamaged"
)

// MaxPart is the most data in an [InputPart].
const MaxPart = 256 << 10

// States of a [Release].
const (
	// ReleaseRollingOut means that a new revision has a share of the new jobs.
	ReleaseRollingOut = "RollingOut"
	// ReleaseRolledBack means that a caller has had an earlier revision serve.
	ReleaseRolledBack = "RolledBack"
	// ReleaseWithdrawn means that the fleet has ended a rollout, because the new revision failed.
	ReleaseWithdrawn = "Withdrawn"
)

// LabelParent is the label by which the jobs of a pipeline's steps name its job.
const LabelParent = "fnfleet.dev/parent"

// StartFailed reports whether a reason means that no pod could be started, or no endpoint reached.
func StartFailed(reason string) bool {
	return reason == ReasonPodStartFailed || reason == ReasonImagePullFailed || reason == ReasonUnschedulable || reason == ReasonQuotaExceeded ||
		reason == ReasonEndpointUnavailable || reason == ReasonLoadFailed || reason == ReasonArtifactUnavailable
}

// SourceFailed reports whether a reason means that a function's source could not be fetched or built.
func SourceFailed(reason string) bool {
	return reason == ReasonSourceNotFound || reason == ReasonSourceDenied || reason == ReasonSourceInvalid || reason == ReasonSourceUnavailable ||
		reason == ReasonBuildFailed
}

// Reasons why a job was refused. See [RefusalOf].
const (
	// ReasonInputTooLarge comes with a ResourceExhausted status that trying again cannot fix. On a job, it
	// means that the input is over the function's own limit.
	ReasonInputTooLarge = "InputTooLarge"
	// ReasonOutputExpired comes with a NotFound status. The job succeeded, and its output has since expired or been deleted.
	ReasonOutputExpired = "OutputExpired"
	// ReasonRedisUnavailable means that the dispatcher cannot reach Redis.
	ReasonRedisUnavailable = "RedisUnavailable"
	// ReasonRedisFull means that Redis has reached its maxmemory.
	ReasonRedisFull = "RedisFull"
	// ReasonRedisMayEvict means that Redis is set to drop keys when it is full, which would lose accepted jobs.
	ReasonRedisMayEvict = "RedisMayEvict"
	// ReasonDevTokenNeeded means that only the user who started "fnfleet dev" may define functions there.
	ReasonDevTokenNeeded = "DevTokenNeeded"
	// ReasonNotReplicated means that Redis has the job or its outcome, but too few replicas have said that they do.
	ReasonNotReplicated = "NotReplicated"
	// ReasonRegistryUnavailable means that the image is not known yet, and its registry is out of reach.
	ReasonRegistryUnavailable = "RegistryUnavailable"
	// ReasonImageNotFound means that the registry has no such repository or tag.
	ReasonImageNotFound = "ImageNotFound"
	// ReasonImageDenied means that the registry wants other credentials.
	ReasonImageDenied = "ImageDenied"
	// ReasonImageNotAllowed means that the image is outside the fleet's allow-list.
	ReasonImageNotAllowed = "ImageNotAllowed"
	// ReasonStepUnusable means that a step of a pipeline is not defined, or leads back to it.
	ReasonStepUnusable = "StepUnusable"
	// ReasonImageUnusable means that the fleet cannot run the image as it is: it has no command or is
	// for another platform, say, or its registry is not trusted.
	ReasonImageUnusable = "ImageUnusable"
)

// RefusalOf returns the reason among the details of err's status, or "" if it has none.
func RefusalOf(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if e, ok := detail.(*Error); ok {
			return e.GetReason()
		}
	}
	return ""
}

// InputTooLarge reports whether err is the refusal of an input over the payload limit.
func InputTooLarge(err error) bool { return RefusalOf(err) == ReasonInputTooLarge }

// OutputExpired reports whether err says that a job succeeded, and that its output is gone.
func OutputExpired(err error) bool { return RefusalOf(err) == ReasonOutputExpired }

// Ended reports whether the state is final.
func (x JobState) Ended() bool {
	return x == JobState_JOB_STATE_SUCCEEDED || x == JobState_JOB_STATE_FAILED || x == JobState_JOB_STATE_CANCELLED
}

// Word returns the state as HTTP and the CLI spell it, such as "queued".
func (x JobState) Word() string {
	return strings.ToLower(strings.TrimPrefix(x.String(), "JOB_STATE_"))
}

// Word returns the state as HTTP and the CLI spell it, such as "ready".
func (x PodState) Word() string {
	return strings.ToLower(strings.TrimPrefix(x.String(), "POD_STATE_"))
}

// Word returns the phase as HTTP and the CLI spell it, such as "building".
func (x BuildPhase) Word() string {
	return strings.ToLower(strings.TrimPrefix(x.String(), "BUILD_PHASE_"))
}

// Word returns the priority as HTTP and the CLI spell it, such as "high".
func (x Priority) Word() string {
	return strings.ToLower(strings.TrimPrefix(x.String(), "PRIORITY_"))
}

// Word returns the state as HTTP and the CLI spell it, such as "delivered".
func (x CallbackState) Word() string {
	return strings.ToLower(strings.TrimPrefix(x.String(), "CALLBACK_STATE_"))
}

// ParsePriority is the inverse of [Priority.Word]. An unknown word is PRIORITY_UNSPECIFIED.
func ParsePriority(word string) Priority {
	return Priority(Priority_value["PRIORITY_"+strings.ToUpper(word)])
}

// ParseJobState is the inverse of [JobState.Word]. An unknown word is JOB_STATE_UNSPECIFIED.
func ParseJobState(word string) JobState {
	return JobState(JobState_value["JOB_STATE_"+strings.ToUpper(word)])
}

// ParsePodState is the inverse of [PodState.Word]. An unknown word is POD_STATE_UNSPECIFIED.
func ParsePodState(word string) PodState {
	return PodState(PodState_value["POD_STATE_"+strings.ToUpper(word)])
}
