version: "2"

run:
  build-tags: [e2e]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errname
    - errorlint
    - exhaustive
    - gocritic
    - gosec
    - intrange
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - thelper
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    misspell:
      ignore-rules: [cancelled, cancelling]
    nolintlint:
      require-explanation: true
      require-specific: true
    # These rules are the package boundaries of CONTRIBUTING.md.
    depguard:
      rules:
        # A group under internal imports only those before it. Tests may reach further, to use the real thing.
        before-protocol:
          files: ["**/internal/platform/**", "!$test"]
          deny: [{pkg: github.com/fnfleet/fnfleet/internal/protocol/, desc: "a group imports only those before it; see CONTRIBUTING.md"}]
        before-code:
          files: ["**/internal/platform/**", "**/internal/protocol/**", "!$test"]
          deny: [{pkg: github.com/fnfleet/fnfleet/internal/code/, desc: "a group imports only those before it; see CONTRIBUTING.md"}]
        before-job:
          files: ["**/internal/platform/**", "**/internal/protocol/**", "**/internal/code/**", "!$test"]
          deny: [{pkg: github.com/fnfleet/fnfleet/internal/job/, desc: "a group imports only those before it; see CONTRIBUTING.md"}]
        before-telemetry:
          files: ["**/internal/platform/**", "**/internal/protocol/**", "**/internal/code/**", "**/internal/job/**", "!$test"]
          deny: [{pkg: github.com/fnfleet/fnfleet/internal/telemetry/, desc: "a group imports only those before it; see CONTRIBUTING.md"}]
        before-pod:
          files: ["**/internal/platform/**", "**/internal/protocol/**", "**/internal/code/**", "**/internal/job/**", "**/internal/telemetry/**", "!$test"]
          deny: [{pkg: github.com/fnfleet/fnfleet/internal/pod/, desc: "a group imports only those before it; see CONTRIBUTING.md"}]
        before-function:
          files: ["**/internal/platform/**", "**/internal/protocol/**", "**/internal/code/**", "**/internal/job/**", "**/internal/telemetry/**", "**/internal/pod/**", "!$test"]
          deny: [{pkg: github.com/fnfleet/fnfleet/internal/function/, desc: "a group imports only those before it; see CONTRIBUTING.md"}]
        before-convert:
          files: ["**/internal/platform/**", "**/internal/protocol/**", "**/internal/code/**", "**/internal/job/**", "**/internal/telemetry/**", "**/internal/pod/**", "**/internal/function/**", "!$test"]
          deny: [{pkg: github.com/fnfleet/fnfleet/internal/convert/, desc: "a group imports only those before it; see CONTRIBUTING.md"}]
        before-server:
          files: ["**/internal/platform/**", "**/internal/protocol/**", "**/internal/code/**", "**/internal/job/**", "**/internal/telemetry/**", "**/internal/pod/**", "**/internal/function/**", "**/internal/convert/**", "!$test"]
          deny: [{pkg: github.com/fnfleet/fnfleet/internal/server/, desc: "a group imports only those before it; see CONTRIBUTING.md"}]
        before-app:
          files: ["**/internal/platform/**", "**/internal/protocol/**", "**/internal/code/**", "**/internal/job/**", "**/internal/telemetry/**", "**/internal/pod/**", "**/internal/function/**", "**/internal/convert/**", "**/internal/server/**", "**/dispatcher/**", "**/worker/**", "**/scheduler/**", "!$test"]
          deny: [{pkg: github.com/fnfleet/fnfleet/internal/app/, desc: "a group imports only those before it; see CONTRIBUTING.md"}]
        asynq:
          files: ["$all", "!**/internal/job/queue/**", "!**/e2e/plainasynq/**", "!$test"]
          deny:
            - {pkg: github.com/hibiken/asynq, desc: only internal/job/queue knows asynq}
        s3:
          files: ["$all", "!**/internal/platform/blob/**", "!**/internal/testkit/**", "!$test"]
          deny:
            - {pkg: github.com/minio, desc: only internal/platform/blob talks to S3}
        roles:
          files: ["$all", "!**/internal/app/fleet/**", "!**/dispatcher/**"]
          deny:
            - {pkg: github.com/fnfleet/fnfleet/dispatcher, desc: only internal/app/fleet assembles roles}
        roles-apart:
          files: ["$all", "!**/internal/app/fleet/**"]
          deny:
            - {pkg: github.com/fnfleet/fnfleet/worker, desc: only internal/app/fleet assembles roles}
            - {pkg: github.com/fnfleet/fnfleet/scheduler, desc: only internal/app/fleet assembles roles}
        backends:
          files: ["$all", "!**/internal/app/fleet/**", "!**/internal/pod/backend/**", "!**/scheduler/controller/**", "!$test"]
          deny:
            - {pkg: github.com/fnfleet/fnfleet/internal/pod/backend/, desc: the core knows only the Backend interface}
            - {pkg: k8s.io/client-go, desc: only backends and controllers talk to Kubernetes}
            - {pkg: sigs.k8s.io/controller-runtime, desc: only backends and controllers talk to Kubernetes}
            - {pkg: github.com/moby, desc: only backends talk to Docker}
        foreign-formats:
          files: ["$all", "!**/dispatcher/dispatcher.go", "!$test"]
          deny:
            - {pkg: github.com/fnfleet/fnfleet/dispatcher/internal/porch, desc: foreign protocols stay at the edge}
            - {pkg: github.com/fnfleet/fnfleet/dispatcher/internal/composition, desc: foreign protocols stay at the edge}
        foreign-definitions:
          files: ["$all", "!**/cmd/fnfleet/**", "!**/internal/app/fleet/**", "!**/scheduler/controller/**", "!$test"]
          deny:
            - {pkg: github.com/fnfleet/fnfleet/internal/convert/functionconfig, desc: the core knows only Functions}
            - {pkg: github.com/fnfleet/fnfleet/internal/convert/functionrevision, desc: the core knows only Functions}
            - {pkg: github.com/fnfleet/fnfleet/internal/convert/kyma, desc: the core knows only Functions}
            - {pkg: github.com/fnfleet/fnfleet/internal/convert/fission, desc: the core knows only Functions}
        light:
          files: ["**/api/client/*.go", "**/api/fnfleet/**", "**/internal/platform/devtoken/**", "**/internal/pod/agent/**", "**/cmd/fnfleet-agent/**", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - golang.org/x/sys
            - google.golang.org/grpc
            - google.golang.org/protobuf
            - github.com/fnfleet/fnfleet/api/fnfleet/v1
            - github.com/fnfleet/fnfleet/internal/pod/agent
            - github.com/fnfleet/fnfleet/internal/code/bundle
            - github.com/fnfleet/fnfleet/internal/protocol/joblog
            - github.com/fnfleet/fnfleet/internal/platform/certs
            - github.com/fnfleet/fnfleet/internal/platform/devtoken
  exclusions:
    generated: strict
    rules:
      # Tests start programs and read files that they chose, and end them in their clean-up.
      - path: (_test\.go|internal/testkit/|internal/pod/backend/backendtest/)
        linters: [gosec, noctx]
      # A reason is a field of an error first. It is an error itself only so that errors.Is can look for it.
      - path: internal/platform/problem/reasons\.go
        linters: [errname]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/fnfleet/fnfleet]
