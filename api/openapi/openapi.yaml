openapi: 3.0.3
info:
  title: fnfleet
  version: v1
  description: >-
    Runs functions on a fleet of workers. Inputs and outputs are raw bodies, and all else is JSON. A route refuses a
    parameter that it does not take. A later release may add routes, fields and reasons.
  license: {name: Apache-2.0, url: "https://www.apache.org/licenses/LICENSE-2.0"}
servers:
  - {url: /, description: The dispatcher that serves this document}
security:
  - {}
  - token: []
tags:
  - {name: jobs, description: Evaluating functions}
  - {name: functions, description: Functions and how they are doing}
  - {name: fleet, description: Pods and processes}

paths:
  /v1/run:
    post:
      operationId: run
      tags: [jobs]
      summary: Submit a job and wait for it
      description: A caller that leaves cancels the job, unless that has an idempotency key.
      parameters:
        - $ref: "#/components/parameters/Function"
        - $ref: "#/components/parameters/Timeout"
        - $ref: "#/components/parameters/Deadline"
        - $ref: "#/components/parameters/Delay"
        - $ref: "#/components/parameters/At"
        - $ref: "#/components/parameters/Priority"
        - $ref: "#/components/parameters/Key"
        - $ref: "#/components/parameters/Label"
        - $ref: "#/components/parameters/Callback"
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody: {$ref: "#/components/requestBodies/Input"}
      responses:
        "200": {$ref: "#/components/responses/Output"}
        "409": {$ref: "#/components/responses/FailedOrRefused"}
        "410": {$ref: "#/components/responses/OutputExpired"}
        "422": {$ref: "#/components/responses/Job"}
        "502": {$ref: "#/components/responses/FailedOrRefused"}
        "504": {$ref: "#/components/responses/FailedOrRefused"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/jobs:
    post:
      operationId: submit
      tags: [jobs]
      summary: Submit a job
      parameters:
        - $ref: "#/components/parameters/Function"
        - $ref: "#/components/parameters/Timeout"
        - $ref: "#/components/parameters/Deadline"
        - $ref: "#/components/parameters/Delay"
        - $ref: "#/components/parameters/At"
        - $ref: "#/components/parameters/Priority"
        - $ref: "#/components/parameters/Key"
        - $ref: "#/components/parameters/Label"
        - $ref: "#/components/parameters/Callback"
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody: {$ref: "#/components/requestBodies/Input"}
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Refused"}
    get:
      operationId: listJobs
      tags: [jobs]
      summary: List jobs, newest first, without their logs and results
      parameters:
        - $ref: "#/components/parameters/OnlyFunction"
        - $ref: "#/components/parameters/State"
        - $ref: "#/components/parameters/Reason"
        - $ref: "#/components/parameters/OnlyKey"
        - $ref: "#/components/parameters/OnlyLabel"
        - $ref: "#/components/parameters/Since"
        - $ref: "#/components/parameters/Until"
        - {name: pageSize, in: query, description: A page has at most 1000., schema: {type: integer, minimum: 0, default: 100}}
        - $ref: "#/components/parameters/PageToken"
      responses:
        "200":
          description: A page. One before the last may be short, or empty.
          content: {application/json: {schema: {$ref: "#/components/schemas/Jobs"}}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/jobs/{id}:
    get:
      operationId: getJob
      tags: [jobs]
      summary: Get a job
      parameters: [{$ref: "#/components/parameters/Id"}, {$ref: "#/components/parameters/Wait"}]
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Refused"}
    delete:
      operationId: deleteJob
      tags: [jobs]
      summary: Delete a job that has ended, and free its space
      description: One that has not ended gets 409. While an idempotency key is bound to the job, a repeat still gets its outcome.
      parameters: [{$ref: "#/components/parameters/Id"}]
      responses:
        "204": {description: The job is deleted.}
        default: {$ref: "#/components/responses/Refused"}

  /v1/jobs/{id}/output:
    get:
      operationId: getOutput
      tags: [jobs]
      summary: Get a job's output
      description: A job that failed or was cancelled gets the status and the body that /v1/run gives it. One that has not ended gets 409.
      parameters:
        - $ref: "#/components/parameters/Id"
        - $ref: "#/components/parameters/Wait"
        - {name: partial, in: query, description: "Answer 200 with whatever the function printed, also if the job did not succeed.", schema: {type: boolean, default: false}}
        - $ref: "#/components/parameters/Range"
      responses:
        "200": {$ref: "#/components/responses/Output"}
        "206": {$ref: "#/components/responses/Range"}
        "416": {$ref: "#/components/responses/NoSuchRange"}
        "409": {$ref: "#/components/responses/FailedOrRefused"}
        "410": {$ref: "#/components/responses/OutputExpired"}
        "422": {$ref: "#/components/responses/Job"}
        "502": {$ref: "#/components/responses/FailedOrRefused"}
        "504": {$ref: "#/components/responses/FailedOrRefused"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/jobs/{id}/log:
    get:
      operationId: getLog
      tags: [jobs]
      summary: Get what a job has printed so far, in all its attempts
      parameters:
        - $ref: "#/components/parameters/Id"
        - {name: follow, in: query, description: "Send lines as they come, until the job has ended. A response that breaks off before then is not ended properly.", schema: {type: boolean, default: false}}
      responses:
        "200":
          description: The log. A line such as `[512 bytes cut]` stands for what was not kept.
          content: {text/plain: {schema: {type: string}}}
        "410": {$ref: "#/components/responses/OutputExpired"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/jobs/{id}/response:
    get:
      operationId: getResponse
      tags: [jobs]
      summary: Get what an HTTP function answered a job with
      parameters: [{$ref: "#/components/parameters/Id"}, {$ref: "#/components/parameters/Wait"}]
      responses:
        default: {$ref: "#/components/responses/FunctionsOwn"}

  /v1/jobs/{id}/cancel:
    post:
      operationId: cancel
      tags: [jobs]
      summary: Cancel a job and stop its process
      description: A job that has ended keeps its outcome.
      parameters: [{$ref: "#/components/parameters/Id"}]
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/jobs/{id}/input:
    get:
      operationId: getInput
      tags: [jobs]
      summary: Get the input of a job that is unfinished or retryable
      description: Any other job gets 409.
      parameters: [{$ref: "#/components/parameters/Id"}, {$ref: "#/components/parameters/Range"}]
      responses:
        "206": {$ref: "#/components/responses/Range"}
        "416": {$ref: "#/components/responses/NoSuchRange"}
        "200":
          description: The input or, for an HTTP function, the request's body.
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/jobs/{id}/retry:
    post:
      operationId: retry
      tags: [jobs]
      summary: Submit a failed job's input again, as a new job
      description: A repeat gives the same new job, and one with another input gets 409.
      parameters:
        - $ref: "#/components/parameters/Id"
        - {name: emptyInput, in: query, description: Retry with an empty input. No body alone means the kept one., schema: {type: boolean, default: false}}
      requestBody:
        description: A corrected input, in place of the kept one. For an HTTP function it is the body, and the rest of the request stays.
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        "202": {$ref: "#/components/responses/Accepted"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/retry:
    post:
      operationId: retryFailed
      tags: [jobs]
      summary: Retry the failed jobs that match, up to 1000 in a request
      description: They keep their order. Jobs that were submitted after the first request are left alone.
      parameters:
        - $ref: "#/components/parameters/OnlyFunction"
        - $ref: "#/components/parameters/State"
        - $ref: "#/components/parameters/Reason"
        - $ref: "#/components/parameters/OnlyKey"
        - $ref: "#/components/parameters/OnlyLabel"
        - $ref: "#/components/parameters/Since"
        - $ref: "#/components/parameters/Until"
        - $ref: "#/components/parameters/All"
        - $ref: "#/components/parameters/DryRun"
        - $ref: "#/components/parameters/BulkSize"
        - $ref: "#/components/parameters/PageToken"
      responses:
        "200":
          description: The new jobs, and those that were not retried.
          content: {application/json: {schema: {$ref: "#/components/schemas/Retries"}}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/cancel:
    post:
      operationId: bulkCancel
      tags: [jobs]
      summary: Cancel the unfinished jobs that match, those that wait first
      description: Jobs that were submitted after the first request are left alone.
      parameters:
        - $ref: "#/components/parameters/OnlyFunction"
        - $ref: "#/components/parameters/State"
        - $ref: "#/components/parameters/Reason"
        - $ref: "#/components/parameters/OnlyKey"
        - $ref: "#/components/parameters/OnlyLabel"
        - $ref: "#/components/parameters/Since"
        - $ref: "#/components/parameters/Until"
        - $ref: "#/components/parameters/All"
        - $ref: "#/components/parameters/DryRun"
        - $ref: "#/components/parameters/BulkSize"
        - $ref: "#/components/parameters/PageToken"
      responses:
        "200": {$ref: "#/components/responses/Bulk"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/delete:
    post:
      operationId: bulkDelete
      tags: [jobs]
      summary: Delete the ended jobs that match
      description: Jobs that were submitted after the first request are left alone.
      parameters:
        - $ref: "#/components/parameters/OnlyFunction"
        - $ref: "#/components/parameters/State"
        - $ref: "#/components/parameters/Reason"
        - $ref: "#/components/parameters/OnlyKey"
        - $ref: "#/components/parameters/OnlyLabel"
        - $ref: "#/components/parameters/Since"
        - $ref: "#/components/parameters/Until"
        - $ref: "#/components/parameters/All"
        - $ref: "#/components/parameters/DryRun"
        - $ref: "#/components/parameters/BulkSize"
        - $ref: "#/components/parameters/PageToken"
      responses:
        "200": {$ref: "#/components/responses/Bulk"}
        default: {$ref: "#/components/responses/Refused"}

  /fn/{name}:
    description: >-
      An HTTP function. It takes any method but CONNECT and any path below this one, with any query, headers and body, which
      OpenAPI cannot say.
    parameters:
      - {name: name, in: path, required: true, description: The function's name., schema: {type: string}}
      - {name: Prefer, in: header, description: "With respond-async, the answer is 202 and the job, at once.", schema: {type: string}}
      - $ref: "#/components/parameters/IdempotencyKey"
      - {name: Fnfleet-Timeout, in: header, description: As timeout of /v1/jobs. No Fnfleet-* header reaches the function., schema: {$ref: "#/components/schemas/Duration"}}
      - {name: Fnfleet-Deadline, in: header, description: As deadline., schema: {$ref: "#/components/schemas/Duration"}}
      - {name: Fnfleet-Delay, in: header, description: As delay., schema: {$ref: "#/components/schemas/Duration"}}
      - {name: Fnfleet-At, in: header, description: As at., schema: {$ref: "#/components/schemas/Time"}}
      - {name: Fnfleet-Priority, in: header, description: As priority., schema: {type: string}}
      - {name: Fnfleet-Callback, in: header, description: As callback., schema: {type: string, maxLength: 2048}}
      - {name: Fnfleet-Key, in: header, description: As key., schema: {type: string, maxLength: 200}}
      - {name: Fnfleet-Label, in: header, description: "NAME=VALUE. For several, repeat it or put commas between them.", schema: {type: string}}
    get:
      operationId: getFromFunction
      tags: [jobs]
      summary: Send a GET to an HTTP function
      responses:
        default: {$ref: "#/components/responses/FunctionsOwn"}
    post:
      operationId: postToFunction
      tags: [jobs]
      summary: Send a POST to an HTTP function
      requestBody: {$ref: "#/components/requestBodies/Input"}
      responses:
        default: {$ref: "#/components/responses/FunctionsOwn"}

  /v1/functions:
    get:
      operationId: listFunctions
      tags: [functions]
      summary: List functions, and images that have pods or jobs, with their load
      parameters:
        - $ref: "#/components/parameters/OnlyFunction"
        - {name: manifests, in: query, description: Whether an administrator gets each definition., schema: {type: boolean, default: true}}
      responses:
        "200":
          description: Those that the caller may use.
          content: {application/json: {schema: {$ref: "#/components/schemas/Functions"}}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/pause:
    post:
      operationId: pause
      tags: [functions]
      summary: Keep a function's jobs from starting
      description: They are still accepted, and those that run finish. It needs the role administer.
      parameters: [{$ref: "#/components/parameters/Function"}]
      responses:
        "200": {$ref: "#/components/responses/Paused"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/resume:
    post:
      operationId: resume
      tags: [functions]
      summary: Let a paused function's jobs start again
      description: It needs the role administer.
      parameters: [{$ref: "#/components/parameters/Function"}]
      responses:
        "200": {$ref: "#/components/responses/Paused"}
        default: {$ref: "#/components/responses/Refused"}

  /v1/schedules:
    get:
      operationId: listSchedules
      tags: [functions]
      summary: List schedules, with their next times and last runs
      parameters: [{$ref: "#/components/parameters/OnlyFunction"}, {$ref: "#/components/parameters/PageToken"}]
      responses:
        "200":
          description: Up to 500, in order of function and name.
          content: {application/json: {schema: {$ref: "#/components/schemas/Schedules"}}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/fire:
    post:
      operationId: fireSchedule
      tags: [functions]
      summary: Run a schedule now
      description: The run follows the schedule's overlap, and one that is skipped or refused gives 409. It needs the role administer.
      parameters:
        - $ref: "#/components/parameters/Function"
        - {name: schedule, in: query, description: It may be left out if the function has only one., schema: {type: string}}
      responses:
        "200":
          description: The run. It names its job, unless it has to wait.
          content: {application/json: {schema: {$ref: "#/components/schemas/ScheduleRun"}}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/revisions:
    get:
      operationId: listRevisions
      tags: [functions]
      summary: List a function's last ten revisions
      description: It needs the role read or administer. Only an administrator sees the values of a spec.
      parameters: [{$ref: "#/components/parameters/Function"}]
      responses:
        "200":
          description: The revisions, newest first.
          content: {application/json: {schema: {$ref: "#/components/schemas/Revisions"}}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/rollback:
    post:
      operationId: rollback
      tags: [functions]
      summary: Have an earlier revision run a function's new and waiting jobs
      description: It holds until the function next changes. It needs the role administer.
      parameters:
        - $ref: "#/components/parameters/Function"
        - {name: revision, in: query, description: It defaults to the one before., schema: {type: integer, minimum: 1}}
      responses:
        "200":
          description: What serves now.
          content: {application/json: {schema: {$ref: "#/components/schemas/RolledBack"}}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/promote:
    post:
      operationId: promote
      tags: [functions]
      summary: End a rollout, and give the new revision all new jobs
      description: It needs the role administer.
      parameters: [{$ref: "#/components/parameters/Function"}]
      responses:
        "200":
          description: What serves now.
          content: {application/json: {schema: {$ref: "#/components/schemas/Release"}}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/stats:
    get:
      operationId: getStats
      tags: [functions]
      summary: Get what functions have done in the last ten minutes
      parameters:
        - $ref: "#/components/parameters/OnlyFunction"
        - name: steps
          in: query
          description: Only the steps of this much of the window's end. The default is all.
          schema: {$ref: "#/components/schemas/Duration"}
      responses:
        "200":
          description: Those that the caller may use, and that have anything in the window.
          content: {application/json: {schema: {$ref: "#/components/schemas/Stats"}}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/pods:
    get:
      operationId: listPods
      tags: [fleet]
      summary: List pods, with their leases
      description: It needs the role read or administer.
      parameters: [{$ref: "#/components/parameters/OnlyFunction"}]
      responses:
        "200":
          description: The pods, in order of function.
          content: {application/json: {schema: {$ref: "#/components/schemas/Pods"}}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/members:
    get:
      operationId: listMembers
      tags: [fleet]
      summary: List dispatchers, workers and schedulers
      description: It needs the role read or administer.
      responses:
        "200":
          description: The processes that have reported in the last ten seconds.
          content: {application/json: {schema: {$ref: "#/components/schemas/Members"}}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/callback-secret:
    get:
      operationId: getCallbackSecret
      tags: [jobs]
      summary: Get the secret that signs the callbacks of the caller's jobs
      parameters:
        - {name: schedules, in: query, description: "Gives that of scheduled jobs, to an administrator of all functions.", schema: {type: boolean}}
      responses:
        "200":
          description: The secret.
          content: {application/json: {schema: {$ref: "#/components/schemas/CallbackSecret"}}}
        default: {$ref: "#/components/responses/Refused"}

  /v1/server:
    get:
      operationId: getServer
      tags: [fleet]
      summary: Get the dispatcher's version, and whom it takes the caller for
      responses:
        "200":
          description: The dispatcher.
          content: {application/json: {schema: {$ref: "#/components/schemas/Server"}}}
        default: {$ref: "#/components/responses/Refused"}

components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      description: A fleet with --access needs a listed caller's token, or its client certificate.

  parameters:
    Id: {name: id, in: path, required: true, description: The job's id., schema: {type: string}}
    Function: {name: function, in: query, required: true, description: A function's name or an image reference., schema: {type: string, maxLength: 512}}
    OnlyFunction: {name: function, in: query, description: Only this function., schema: {type: string}}
    Reason: {name: reason, in: query, description: "Only jobs that ended with this reason, such as Timeout.", schema: {type: string}}
    PageToken: {name: pageToken, in: query, description: The nextPageToken of the page before., schema: {type: string}}
    Timeout: {name: timeout, in: query, description: Bounds one attempt. The default is the function's., schema: {$ref: "#/components/schemas/Duration"}}
    Deadline: {name: deadline, in: query, description: Bounds the whole job from its submission., schema: {$ref: "#/components/schemas/Duration"}}
    Delay: {name: delay, in: query, description: Holds the job back., schema: {$ref: "#/components/schemas/Duration"}}
    At: {name: at, in: query, description: "Holds the job back until this time, in place of a delay.", schema: {$ref: "#/components/schemas/Time"}}
    Priority: {name: priority, in: query, description: "high, normal or low, in any case. The default is normal, and for a call that waits high.", schema: {type: string, example: high}}
    Key: {name: key, in: query, description: "Whose job it is. Keys get equal worker time. The default is the caller's name.", schema: {type: string, maxLength: 200}}
    Label: {name: label, in: query, description: "NAME=VALUE, to find the job by.", schema: {type: array, maxItems: 16, items: {type: string, example: region=eu}}}
    Callback: {name: callback, in: query, description: "A URL that gets a signed POST when the job has ended. It must match --allow-callback.", schema: {type: string, maxLength: 2048}}
    State: {name: state, in: query, description: Only jobs in this state., schema: {$ref: "#/components/schemas/JobState"}}
    OnlyKey: {name: key, in: query, description: Only jobs with this key., schema: {type: string}}
    OnlyLabel: {name: label, in: query, description: "Only jobs that have all these labels, each as NAME=VALUE.", schema: {type: array, items: {type: string}}}
    Since: {name: since, in: query, description: Only jobs created at this time or later., schema: {$ref: "#/components/schemas/Bound"}}
    Until: {name: until, in: query, description: Only jobs created before this time., schema: {$ref: "#/components/schemas/Bound"}}
    All: {name: all, in: query, description: "Confirms a change with no filter, which is otherwise refused. So is an empty parameter.", schema: {type: boolean, default: false}}
    DryRun: {name: dryRun, in: query, description: Only count the jobs., schema: {type: boolean, default: false}}
    BulkSize: {name: pageSize, in: query, description: "About the most jobs for this request, which also ends after ten seconds.", schema: {type: integer, minimum: 0}}
    Wait: {name: wait, in: query, description: "How long to wait for the job to end, five minutes at most.", schema: {$ref: "#/components/schemas/Duration"}}
    Range: {name: Range, in: header, description: "One range of bytes, such as bytes=1000-. Several get the whole.", schema: {type: string}}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: The same key and request name the same job, which never runs again while the key is bound. With another request, the status is 409.
      schema: {type: string, maxLength: 512}

  requestBodies:
    Input:
      description: The function's input. Its Content-Type may be any, and a function with the protocol http is given it. It may be chunked.
      content: {application/octet-stream: {schema: {type: string, format: binary}}}

  responses:
    Job:
      description: The job.
      content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
    Bulk:
      description: How many jobs were changed.
      content: {application/json: {schema: {$ref: "#/components/schemas/Bulk"}}}
    Accepted:
      description: The job is accepted, and will have exactly one outcome.
      headers:
        Location: {required: true, description: The job's path., schema: {type: string}}
      content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
    Output:
      description: The function's output.
      headers:
        Fnfleet-Job-Id: {required: true, description: The job's id., schema: {type: string}}
        Fnfleet-Job-State: {required: true, description: The job's state., schema: {$ref: "#/components/schemas/JobState"}}
      content: {application/octet-stream: {schema: {type: string, format: binary}}}
    Range:
      description: The bytes that were asked for.
      headers:
        Content-Range: {required: true, description: "Where they are, and the size of the whole.", schema: {type: string}}
      content: {application/octet-stream: {schema: {type: string, format: binary}}}
    NoSuchRange:
      description: The range is malformed, or begins past the end.
      content: {text/plain: {schema: {type: string}}}
    FunctionsOwn:
      description: >-
        The function's own status, headers and body. If it has given none, the body is JSON: the job, with 202 while that has
        not ended, or a refusal, with 410 and the cause OutputExpired if the job succeeded and its response is gone.
      headers:
        Fnfleet-Job-Id: {description: The job's id., schema: {type: string}}
        Fnfleet-Job-State: {description: The job's state., schema: {$ref: "#/components/schemas/JobState"}}
    Paused:
      description: How the function stands now.
      content: {application/json: {schema: {$ref: "#/components/schemas/Paused"}}}
    OutputExpired:
      description: The job has ended, and its output has since expired or been deleted. The cause is OutputExpired.
      content: {application/json: {schema: {$ref: "#/components/schemas/Refused"}}}
    FailedOrRefused:
      description: The job, if it failed or was cancelled. Otherwise, why there is none.
      content: {application/json: {schema: {anyOf: [{$ref: "#/components/schemas/Job"}, {$ref: "#/components/schemas/Refused"}]}}}
    Refused:
      description: >-
        The request is refused: 400 malformed, 401 from no listed caller, 403 beyond the caller's rights, 404 no such thing,
        408 a body that stalls, 409 in conflict with a key or a job's state, 410 an expired output, 413 too large,
        429 over another limit, 502 source with
        no good revision or a damaged blob, 503 Redis, the blob store or a registry out of reach.
      content: {application/json: {schema: {$ref: "#/components/schemas/Refused"}}}

  schemas:
    Duration: {type: string, description: A number with its unit., example: 30s}
    Time: {type: string, description: "RFC 3339, with its zone.", example: "2030-01-02T15:04:05Z"}
    Bound: {type: string, description: "A time in RFC 3339 with its zone, or how long ago, such as 2h or 7d.", example: 2h}
    JobState: {type: string, description: The last three are final., enum: [queued, running, succeeded, failed, cancelled]}

    Refused:
      type: object
      required: [error]
      properties:
        error: {$ref: "#/components/schemas/Error"}

    Error:
      type: object
      required: [reason, message]
      properties:
        reason: {type: string, description: "One word for programs. That of a refusal is a gRPC code.", example: FunctionFailed}
        cause: {type: string, description: Finer than a refusal's reason., example: InputTooLarge}
        message: {type: string, description: "One line for people, with the cause and the fix."}

    Progress:
      type: object
      description: What the function last reported, with a line such as `::progress 40/100 resizing` in its log.
      required: [done]
      properties:
        done: {type: number}
        total: {type: number, description: Absent if the function did not say.}
        message: {type: string}

    Job:
      type: object
      required: [id, function, state, priority, attempts, outputSize, createdAt, deadline]
      properties:
        id: {type: string}
        function: {type: string}
        image: {type: string, description: The image as it was pinned when the job was accepted.}
        state: {$ref: "#/components/schemas/JobState"}
        attempts: {type: integer, description: "Those begun, less those handed back at no cost to the job."}
        cached: {type: boolean, description: It has the outcome of another job with the same input.}
        owner: {type: string, description: The caller that submitted it.}
        priority: {type: string, enum: [high, normal, low]}
        key: {type: string, description: "The key that it was submitted with, or else its owner."}
        labels: {type: object, additionalProperties: {type: string}}
        revision: {type: integer, description: The one that ran its current or last attempt.}
        retries: {type: integer, description: How many of spec.retry.max it has spent.}
        nextAttemptAt: {type: string, format: date-time, description: Set while it waits out the pause before a retry.}
        parent: {type: string, description: "For a job of a pipeline's step, the pipeline's job."}
        step: {type: integer, description: "That step, counted from 1."}
        steps: {type: array, description: The steps that a pipeline's job has reached., items: {$ref: "#/components/schemas/Step"}}
        retryable: {type: boolean, description: "It has failed, and its input is kept."}
        retryOf: {type: string, description: The failed job that this one retries.}
        schedule: {type: string, description: The schedule that submitted the job.}
        scheduledFor: {type: string, format: date-time, description: The time of that schedule that the job is for.}
        retriedAs: {type: string, description: The job that retries this one.}
        pod: {type: string, description: That of the current or last attempt.}
        exitCode: {type: integer, description: "128 plus the number of a signal. For a gRPC server, the call's status code."}
        signal: {type: string, example: SIGKILL}
        log: {type: string, description: "The function's standard error or, for an HTTP function, what the call printed. The middle of a long one is cut."}
        progress: {$ref: "#/components/schemas/Progress"}
        error: {$ref: "#/components/schemas/Error"}
        results: {type: array, description: What a KRM or Crossplane function reported., items: {$ref: "#/components/schemas/Result"}}
        httpStatus: {type: integer, description: What an HTTP function answered.}
        outputSize: {type: integer, format: int64, description: In bytes.}
        createdAt: {type: string, format: date-time}
        notBefore: {type: string, format: date-time, description: When a delayed job is due.}
        startedAt: {type: string, format: date-time, description: When the current or last attempt began.}
        finishedAt: {type: string, format: date-time}
        deadline: {type: string, format: date-time}
        expiresAt: {type: string, format: date-time, description: "When the output, log and input of a job that has ended go."}
        outputExpired: {type: boolean, description: They are gone. The outcome is kept while an idempotency key is bound to the job.}
        history: {type: array, description: "Its last 11 attempts, or under spec.retry its last 121, oldest first.", items: {$ref: "#/components/schemas/Attempt"}}
        traceId: {type: string, description: Its OpenTelemetry trace.}
        builtin: {type: string, description: The built-in function that runs in place of the image that was asked for.}
        callback: {$ref: "#/components/schemas/Callback"}
        deliveries: {type: array, description: "The last 10 tries to deliver its callback, oldest first.", items: {$ref: "#/components/schemas/Delivery"}}

    Callback:
      type: object
      required: [receiver, state]
      properties:
        receiver: {type: string, description: "The URL's scheme, host and port."}
        state: {type: string, enum: [pending, delivered, abandoned]}
        nextDeliveryAt: {type: string, format: date-time, description: Set during the pause after a failed delivery.}

    Delivery:
      type: object
      required: [number, startedAt, finishedAt]
      properties:
        number: {type: integer, description: Counted from 1.}
        startedAt: {type: string, format: date-time}
        finishedAt: {type: string, format: date-time}
        status: {type: integer, description: What the receiver answered.}
        error: {type: string, description: Why the delivery failed.}

    CallbackSecret:
      type: object
      required: [secret]
      properties:
        secret: {type: string, description: "whsec_ and base64, as the libraries of Standard Webhooks take it."}

    Step:
      type: object
      required: [function, jobs, succeeded]
      properties:
        function: {type: string}
        job: {type: string, description: "Its job, or the first of them."}
        jobs: {type: integer}
        succeeded: {type: integer}
    Attempt:
      type: object
      required: [pod, startedAt]
      properties:
        pod: {type: string}
        worker: {type: string}
        startedAt: {type: string, format: date-time}
        finishedAt: {type: string, format: date-time}
        error: {$ref: "#/components/schemas/Error"}
        podCreatedAt: {type: string, format: date-time, description: "When the pod's start began, if the job had to wait for that."}
        podReadyAt: {type: string, format: date-time, description: When it ended.}
        notNow: {type: boolean, description: 'The function answered "not now", which spent no retry.'}

    Result:
      type: object
      properties:
        severity: {type: string, example: error}
        message: {type: string}
        resource: {type: string, example: apps/v1/Deployment shop/web}
        field: {type: string}
        file: {type: string}

    Jobs:
      type: object
      required: [jobs]
      properties:
        jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
        nextPageToken: {type: string, description: Only the last page has none.}

    Bulk:
      type: object
      required: [count]
      properties:
        count: {type: integer, format: int64, description: "The jobs that this request changed or, in a dry run, would."}
        dryRun: {type: boolean}
        nextPageToken: {type: string, description: "Set if jobs are left. Repeat the request with it, as pageToken."}

    Retries:
      type: object
      required: [count, jobs, refusals, skipped]
      properties:
        count: {type: integer, format: int64, description: "The jobs that this request retried or, in a dry run, would."}
        dryRun: {type: boolean}
        jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
        refusals: {type: array, items: {$ref: "#/components/schemas/Refusal"}}
        skipped: {type: integer, description: Failed jobs whose input was not kept.}
        nextPageToken: {type: string, description: Only the last page has none.}

    Refusal:
      type: object
      required: [id, error]
      properties:
        id: {type: string, description: The failed job that was not retried.}
        error: {$ref: "#/components/schemas/Error"}

    Functions:
      type: object
      required: [functions, workers]
      properties:
        functions: {type: array, items: {$ref: "#/components/schemas/Function"}}
        workers: {type: integer, description: Those that listen for work.}
        keylessWorkers: {type: integer, description: Those among them that lack the dispatcher's seal keys.}
        redisFaults: {type: array, description: Why Redis takes no new job at present., items: {type: string}}
        redisMayEvict: {type: boolean, description: One of those faults is that Redis may evict keys.}
        accessFaults: {type: array, description: The entries of the access file that admit nobody. Only an administrator gets them., items: {type: string}}

    Function:
      type: object
      required: [name, source, pool, queued, running, readyPods, maxPods, concurrency, backlog]
      properties:
        name: {type: string}
        source: {type: string, description: "builtin, api, file:PATH, kubernetes:NAMESPACE, image or deleted. It is empty unless the caller is an administrator."}
        image: {type: string, description: The pinned image.}
        pool: {type: string, description: The one that takes new jobs. The next five fields are its.}
        queued: {type: integer, format: int64, description: Delayed jobs are among them.}
        running: {type: integer, format: int64}
        readyPods: {type: integer}
        startError: {$ref: "#/components/schemas/Error"}
        unresponsive: {$ref: "#/components/schemas/Error"}
        build: {$ref: "#/components/schemas/Build"}
        problem: {$ref: "#/components/schemas/Error"}
        protocol: {type: string, example: krm}
        maxPods: {type: integer}
        concurrency: {type: integer, description: The calls that one pod serves at once.}
        pause: {$ref: "#/components/schemas/Pause"}
        backlog: {type: integer, format: int64, description: "Jobs that are due and wait for a slot, in all its pools."}
        release: {$ref: "#/components/schemas/Release"}
        limited: {type: integer, format: int64, description: Due jobs that spec.rate or spec.perKey holds back. backlog leaves them out.}
        backlogAgeSeconds: {type: number, description: How long the first in line has waited.}
        behind: {type: string, description: "What the backlog waits for, once that is three seconds old and no pause or problem explains it."}
        supersededQueued: {type: integer, format: int64, description: Queued jobs from before the function last changed.}
        supersededRunning: {type: integer, format: int64, description: The same for running ones.}
        space: {$ref: "#/components/schemas/Space"}
        manifest: {type: object, description: "The fnfleet.dev/v1alpha1 Function, with its defaults."}

    Space:
      type: object
      description: What a function's jobs take in Redis, in all its pools.
      required: [bytes, maxBytes, failedBytes, failedBudget]
      properties:
        bytes: {type: integer, format: int64, description: "Unfinished jobs, results, and what failures take beyond their budget."}
        maxBytes: {type: integer, format: int64, description: New jobs are refused at this.}
        failedBytes: {type: integer, format: int64, description: Failed jobs with their inputs.}
        failedBudget: {type: integer, format: int64, description: The oldest failures go early while they take more than this.}
        jobsWait: {type: boolean, description: "Due jobs wait, with the reason ResultsFull."}
        warning: {type: string, description: "Set from 80% of maxBytes, with the fix."}

    Build:
      type: object
      description: Where the newest revision of a function's source stands, and which one serves.
      required: [phase]
      properties:
        phase: {type: string, enum: [pending, fetching, building, loading, ready, failed]}
        error: {$ref: "#/components/schemas/Error"}
        commit: {type: string}
        job: {type: string, description: The job that builds it.}
        servingCommit: {type: string}
        servingArtifact: {type: string}

    Pause:
      type: object
      required: [since]
      properties:
        since: {type: string, format: date-time}
        by: {type: string, description: The caller that paused the function.}

    Paused:
      type: object
      required: [function]
      properties:
        function: {type: string, description: The name that its jobs have.}
        pause: {$ref: "#/components/schemas/Pause"}

    Schedules:
      type: object
      required: [schedules]
      properties:
        schedules: {type: array, items: {$ref: "#/components/schemas/Schedule"}}
        nextPageToken: {type: string, description: Only the last page has none.}

    Schedule:
      type: object
      required: [function, name, cron, timeZone, overlap, catchUp, next, runs]
      properties:
        function: {type: string}
        name: {type: string}
        cron: {type: string, example: 0 2 * * *}
        timeZone: {type: string, example: Europe/Berlin}
        overlap: {type: string, enum: [skip, queue, replace]}
        catchUp: {type: string, enum: [latest, all, none]}
        next: {type: array, items: {type: string, format: date-time}, description: The next five times.}
        runs: {type: array, items: {$ref: "#/components/schemas/ScheduleRun"}, description: "Those that are not over and the last ten that are, newest first."}
        overdueSince: {type: string, format: date-time, description: "A time that has passed, and that no scheduler has recorded."}

    ScheduleRun:
      type: object
      required: [time, state, count]
      properties:
        time: {type: string, format: date-time}
        state: {type: string, description: The first four have no job., enum: [waiting, skipped, missed, refused, queued, running, succeeded, failed, cancelled]}
        job: {type: string}
        error: {$ref: "#/components/schemas/Error"}
        manual: {type: boolean, description: Somebody fired it.}
        count: {type: integer, format: int64, description: "Times in a row that got no job for the same cause are one run. At most 1,000 of an outage are counted."}
        firstTime: {type: string, format: date-time, description: The first of those times.}

    Release:
      type: object
      required: [revision]
      properties:
        revision: {type: integer, description: "It takes all new jobs, less the canary's share."}
        state: {type: string, enum: [RollingOut, RolledBack, Withdrawn], description: Absent while the newest revision takes all new jobs.}
        message: {type: string}
        canary: {type: integer, description: The new revision of a rollout.}
        percent: {type: integer, description: Its share of new jobs.}
        stepEndsAt: {type: string, format: date-time}

    Revisions:
      type: object
      required: [revisions]
      properties:
        revisions: {type: array, items: {$ref: "#/components/schemas/Revision"}}
        release: {$ref: "#/components/schemas/Release"}

    Revision:
      type: object
      required: [number, createdAt, by, changes, percent, calls, failures]
      properties:
        number: {type: integer}
        createdAt: {type: string, format: date-time}
        by: {type: string, description: "The caller or the owner that changed the definition, or what else changed."}
        image: {type: string}
        commit: {type: string}
        changes: {type: array, description: How it differs from the revision before it., items: {$ref: "#/components/schemas/Change"}}
        percent: {type: integer, description: Its share of new jobs.}
        calls: {type: integer, format: int64, description: "Its attempts that have ended, less cancelled ones."}
        failures: {type: integer, format: int64}
        meanLatencySeconds: {type: number}
        rejection: {type: string, description: Why it was withdrawn or rolled back.}

    Change:
      type: object
      required: [field]
      properties:
        field: {type: string}
        before: {type: string}
        after: {type: string}

    RolledBack:
      type: object
      required: [release, moved]
      properties:
        release: {$ref: "#/components/schemas/Release"}
        moved: {type: integer, format: int64, description: The waiting jobs that now run on that revision.}
        left: {type: integer, format: int64, description: "Those that cannot, because it has another protocol."}

    Stats:
      type: object
      required: [now, windowSeconds, stepSeconds, functions]
      properties:
        now: {type: string, format: date-time, description: "The fleet's time, at which the window ends."}
        windowSeconds: {type: number}
        stepSeconds: {type: number}
        functions: {type: array, items: {$ref: "#/components/schemas/FunctionStats"}}

    FunctionStats:
      type: object
      description: total is the whole window, and recent its last minute.
      required: [name, total, recent, steps]
      properties:
        name: {type: string}
        total: {$ref: "#/components/schemas/Tally"}
        recent: {$ref: "#/components/schemas/Tally"}
        steps: {type: array, description: "Those in which anything happened, oldest first.", items: {$ref: "#/components/schemas/Tally"}}

    Tally:
      type: object
      description: >-
        The jobs that ended in a stretch of time. wait is from when each was due to its last attempt, run is that attempt, and
        podStart is a pod's start.
      required: [from, succeeded, failed, cancelled, cached, backlog]
      properties:
        from: {type: string, format: date-time}
        succeeded: {type: integer, format: int64}
        failed: {type: integer, format: int64}
        cancelled: {type: integer, format: int64}
        cached: {type: integer, format: int64, description: Those among them that had another job's outcome.}
        reasons: {type: object, description: The failed ones by reason., additionalProperties: {type: integer, format: int64}}
        backlog: {type: integer, format: int64, description: The largest that a scheduler saw.}
        wait: {$ref: "#/components/schemas/Latency"}
        run: {$ref: "#/components/schemas/Latency"}
        podStart: {$ref: "#/components/schemas/Latency"}

    Latency:
      type: object
      description: Percentiles in seconds, each right to within 9%.
      required: [count, p50, p95, p99]
      properties:
        count: {type: integer, format: int64}
        p50: {type: number}
        p95: {type: number}
        p99: {type: number}

    Pods:
      type: object
      required: [pods]
      properties:
        pods: {type: array, items: {$ref: "#/components/schemas/Pod"}}

    Pod:
      type: object
      required: [name, function, pool, state, leases, calls, createdAt]
      properties:
        name: {type: string}
        function: {type: string}
        pool: {type: string}
        state: {type: string, enum: [starting, ready, draining]}
        address: {type: string, description: A pod whose function runs inside the workers has none.}
        leases: {type: integer, description: Slots in use.}
        calls: {type: integer, format: int64, description: Calls begun.}
        createdAt: {type: string, format: date-time}
        idleSince: {type: string, format: date-time}
        held: {type: array, description: "Who holds the slots, oldest first.", items: {$ref: "#/components/schemas/Lease"}}

    Lease:
      type: object
      required: [job]
      properties:
        job: {type: string}
        worker: {type: string}
        since: {type: string, format: date-time}

    Members:
      type: object
      required: [members]
      properties:
        members: {type: array, items: {$ref: "#/components/schemas/Member"}}

    Member:
      type: object
      required: [name, roles, version, backend, startedAt, seenAt, running, done]
      properties:
        name: {type: string, description: "Its host's name, and a random suffix."}
        roles: {type: array, items: {type: string, enum: [dispatcher, worker, scheduler]}}
        version: {type: string}
        backend: {type: string, example: kubernetes}
        startedAt: {type: string, format: date-time}
        seenAt: {type: string, format: date-time, description: When it last reported.}
        draining: {type: boolean, description: It has been told to stop.}
        running: {type: integer, format: int64, description: A worker's attempts in progress.}
        done: {type: integer, format: int64, description: Those that it has ended.}

    Server:
      type: object
      required: [version, fleet, administrator, role]
      properties:
        version: {type: string}
        fleet: {type: string, description: The fleet's name.}
        caller: {type: string, description: A fleet that does not tell callers apart gives none.}
        administrator: {type: boolean, description: The caller has the role administer.}
        role: {type: string, enum: [read, call, administer]}
