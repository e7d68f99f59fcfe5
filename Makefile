# Generators and linters are installed into bin/tools, and so stay out of go.mod.
TOOLS := $(CURDIR)/bin/tools
BUF := github.com/bufbuild/buf/cmd/buf@v1.66.0
CONTROLLER_GEN := sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0
GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
PROTOC_GEN_GO := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
PROTOC_GEN_GO_GRPC := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
RUFF := ruff=0.16.9
MYPY := mypy=2.3.0
SHELLCHECK := shellcheck
# The two largest take minutes to build. PREBUILT may name a folder that has them, at these versions.
tool = $(if $(PREBUILT),mkdir -p $(TOOLS) && cp $(PREBUILT)/$(1) $(TOOLS),GOBIN=$(TOOLS) go install $(2))

# The race detector needs a C compiler. Without one, tests run without it.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
# "make lint" vets everything.
TEST = go test -vet=off $(RACE)
FUZZTIME ?= 10s
REDIS_SERVERS ?= redis-server
SCALE = 1
OVERLOAD = 30s
SEED = 1
JOBS = 100000
FAULTS = 204
REDIS = sentinel
REPLICAS = 1
DIST = dist
VERSION = $(shell git describe --tags --always --dirty)
PLATFORMS = linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
# The protos of the last release. They are committed, as a checkout may have no history.
RELEASED := e2e/testdata/protos

# Without cgo the binaries are static, as an agent must be, and the other targets here share their build cache.
build lint buf generators e2e-release: export CGO_ENABLED = 0

.PHONY: build demo test e2e e2e-docker e2e-docker-backend e2e-docker-fleet e2e-kube e2e-kube-backend e2e-kube-fleet
.PHONY: bench bench-kube lint lint-scripts generators generate check-generated clean help
.PHONY: dist e2e-release chaos fuzz buf check-breaking baseline

# gRPC's debugging pages would be a fifth of every agent.
build: ## Build fnfleet, its agent and the example function into bin/
	go build -o bin/ ./cmd/fnfleet ./examples/set-team
	go build -o bin/ -tags grpcnotrace ./cmd/fnfleet-agent

demo: build ## Run the example function on a copy of the example package
	@rm -rf bin/demo && cp -R examples/package bin/demo
	bin/fnfleet run set-team bin/demo --config examples/functions.yaml -- team=payments
	@diff -ru examples/package bin/demo || true

dist: ## Build an archive for each of PLATFORMS into DIST, with checksums. VERSION names them
	@.ci/dist '$(DIST)' '$(VERSION)' $(PLATFORMS)

test: ## Run the tests that need only Go and Git, on redis-server if it is on PATH
	$(TEST) ./...

fuzz: ## Run each fuzz target for FUZZTIME. FUZZ=REGEXP picks
	@grep -rEo --include='*_test.go' '^func Fuzz\w+' * | sed 's|/[^/]*:func | |' | grep -E '$(or $(FUZZ),.)' | while read -r dir target; do \
		echo "$$dir $$target"; go test -vet=off -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x ./$$dir || exit; \
	done

e2e: ## Test Git over SSH and the runtimes, and drive built binaries as a fleet; see CONTRIBUTING.md for what it needs. RUN=REGEXP picks, SCREENSHOTS=DIR keeps the page's
	$(TEST) -tags e2e -count=1 -run '$(RUN)' ./internal/code/source ./internal/code/runtimes/...
	$(TEST) -tags e2e -count=1 -timeout 30m -run '$(RUN)' ./e2e -args -redis-servers '$(REDIS_SERVERS)' -screenshots '$(abspath $(SCREENSHOTS))'

e2e-release: ## Install from an archive and with go install, and run that. It builds PLATFORMS, which must have this machine's
	go test -vet=off -tags e2e -count=1 -timeout 30m ./e2e/release -args -platforms '$(PLATFORMS)'

chaos: ## Check JOBS jobs through FAULTS faults; needs redis-server. SEED=N picks the run, REDIS=single|sentinel|cluster its Redis
	go test -tags e2e -count=1 -v -timeout 0 -run '^TestChaos$$' ./e2e -args \
		-chaos.seed $(SEED) -chaos.jobs $(JOBS) -chaos.faults $(FAULTS) -chaos.redis $(REDIS) -chaos.replicas $(REPLICAS)

e2e-docker: e2e-docker-backend e2e-docker-fleet ## Test the Docker backend and docker-compose.yaml; needs DOCKER_HOST and REGISTRY

e2e-docker-backend:
	$(TEST) -tags e2e -count=1 ./internal/pod/backend/docker

e2e-docker-fleet:
	$(TEST) -tags e2e -count=1 -timeout 15m -run TestDocker ./e2e/images

e2e-kube: e2e-kube-backend e2e-kube-fleet ## Test the Kubernetes backend and manifests/; needs KUBECONFIG and REGISTRY

e2e-kube-backend:
	$(TEST) -tags e2e -count=1 ./internal/pod/backend/kubernetes

e2e-kube-fleet:
	$(TEST) -tags e2e -count=1 -timeout 20m -run TestKube ./e2e/images

# The binary is run by itself, so that the score is the last line.
bench: ## Measure the speed targets; needs redis-server. BENCH=REGEXP picks, and docs/performance.md lists the rest
	go test -tags e2e -c -o bin/e2e.test ./e2e
	@cd e2e && ../bin/e2e.test -test.run '^$$' -test.bench '$(or $(BENCH),Targets)' -test.benchtime 1x -test.timeout 2h \
		-scale $(SCALE) -overload $(OVERLOAD) -chart '$(abspath $(CHART))' -wrapper-server '$(abspath $(WRAPPER_SERVER))' \
		-release '$(abspath $(RELEASE))' -before '$(abspath $(BEFORE))' -bullmq '$(abspath $(BULLMQ))' \
		-function '$(abspath $(FUNCTION))' -config '$(ARGS)' -fn-config '$(abspath $(FN_CONFIG))' -set-namespace '$(abspath $(SET_NAMESPACE))' \
		-set-labels '$(abspath $(SET_LABELS))' \
		-composition-function '$(abspath $(COMPOSITION))' -composition-request '$(abspath $(REQUEST))'

bench-kube: ## Measure cold starts, and functions from source; needs KUBECONFIG and REGISTRY. FISSION_NODE=DIR adds Fission's Node environment, BENCH=REGEXP picks
	go test -tags e2e -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 30m ./e2e/images -args -fission-node '$(abspath $(FISSION_NODE))'

lint: ## Run go vet and golangci-lint
	go vet -tags e2e ./...
	$(call tool,golangci-lint,$(GOLANGCI_LINT))
	$(TOOLS)/golangci-lint run

# Go ignores a folder whose name starts with a dot, and some npm packages hold Go files.
lint-scripts: LINTERS = $(TOOLS)/.shims
lint-scripts: CONDA_BIN = $(or $(PREBUILT),$(LINTERS)/conda/bin)
lint-scripts: ## Lint and type-check the runtimes, the page, the BullMQ driver and shell scripts; needs npm, and micromamba or PREBUILT
	mkdir -p $(LINTERS) && cp internal/code/runtimes/shims/package*.json $(LINTERS)
	npm ci --prefix $(LINTERS) --ignore-scripts --no-audit --no-fund
	$(if $(PREBUILT),,micromamba create -y -q -p $(LINTERS)/conda -c conda-forge $(RUFF) $(MYPY) $(SHELLCHECK))
	cd internal/code/runtimes/shims && NODE_PATH=$(LINTERS)/node_modules $(LINTERS)/node_modules/.bin/eslint
	cd internal/code/runtimes/shims && $(LINTERS)/node_modules/.bin/tsc --typeRoots $(LINTERS)/node_modules/@types
	cd internal/code/runtimes/shims && $(CONDA_BIN)/ruff check --no-cache && $(CONDA_BIN)/ruff format --no-cache --diff
	cd internal/code/runtimes/shims && $(CONDA_BIN)/mypy --cache-dir $(LINTERS)/mypy
	cd dispatcher/internal/page && NODE_PATH=$(LINTERS)/node_modules $(LINTERS)/node_modules/.bin/eslint && $(LINTERS)/node_modules/.bin/tsc
	cd e2e/plainbullmq && NODE_PATH=$(LINTERS)/node_modules $(LINTERS)/node_modules/.bin/eslint
	cd e2e/plainbullmq && $(LINTERS)/node_modules/.bin/tsc --typeRoots $(LINTERS)/node_modules/@types
	$(CONDA_BIN)/shellcheck --severity=warning .ci/* examples/*/*.sh cmd/fnfleet/internal/complete/*.bash

buf:
	$(call tool,buf,$(BUF))

generators: buf
	GOBIN=$(TOOLS) go install $(CONTROLLER_GEN)
	GOBIN=$(TOOLS) go install $(PROTOC_GEN_GO)
	GOBIN=$(TOOLS) go install $(PROTOC_GEN_GO_GRPC)

generate: generators ## Generate code from the .proto files, the CRD from api/v1alpha1, and docs/reference
	$(TOOLS)/buf lint
	$(TOOLS)/buf format --write
	PATH="$(TOOLS):$$PATH" $(TOOLS)/buf generate
	$(TOOLS)/controller-gen object crd paths=./api/v1alpha1 output:crd:dir=manifests/crds
	GENERATE=1 $(TEST) -count=1 -run TestTheReferenceIsCurrent ./cmd/fnfleet ./internal/function/definition

check-generated: generate ## Fail if generated code or go.mod is out of date
	git diff --exit-code -- '*.proto' '*.pb.go' '*.deepcopy.go' manifests/crds docs/reference
	go mod tidy -diff

check-breaking: buf ## Fail if a proto would break a client or a pod of the last release
	$(TOOLS)/buf breaking api --against $(RELEASED)/api
	$(TOOLS)/buf breaking internal/pod --against $(RELEASED)/internal

baseline: check-breaking ## At a release: make today's protos those that check-breaking compares with
	$(TOOLS)/buf export api --exclude-imports --output $(RELEASED)/api
	$(TOOLS)/buf export internal/pod --exclude-imports --output $(RELEASED)/internal

clean: ## Remove bin/ and dist/
	rm -rf bin dist

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1: /p' Makefile
