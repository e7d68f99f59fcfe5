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
    # These rules are the package boundaries of docs/architecture.md.
    depguard:
      rules:
        asynq:
          files: ["$all", "!**/internal/job/queue/**", "!**/e2e/plainasynq/**", "!$test"]
          deny:
            - {pkg: github.com/hibiken/asynq, desc: only internal/job/queue knows asynq}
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
            - github.com/fnfleet/fnfleet/internal/platform/certs
            - github.com/fnfleet/fnfleet/internal/platform/devtoken
  exclusions:
    generated: strict
    rules:
      # Tests start programs and read files that they chose, and end them in their clean-up.
      - path: (_test\.go|internal/testkit/|internal/pod/backend/backendtest/)
        linters: [gosec, noctx]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/fnfleet/fnfleet]
