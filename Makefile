VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# A regular expression that picks end-to-end tests, and more flags for them, such as -test.parallel=1.
RUN ?= .
E2E_FLAGS ?=
# The tests that also run on containerd 1.7.
PULL_TESTS := PrePull|Private|Archives|GoesOn|Download|NoByte|Mirror|OddRegistries|GivesWay
# The benchmarks to run, after any flags for them: see bin/bench -help.
BENCH ?= pending-pod boot eks fast-registry slow-link pull release window ramp idle

# The same flags everywhere, so that the dependencies are compiled once.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false

# Everything is built as the user. Only the lab runs as root, and sudo would drop its settings.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
NODEINIT_BINARY ?= $(CURDIR)/bin/nodeinit
NODEINIT_DEB := $(CURDIR)/bin/nodeinit.deb
# The releases that the tests upgrade from.
RELEASED := 8a9f027 f50fd7e
NODEINIT_RELEASED := $(RELEASED:%=$(CURDIR)/bin/nodeinit-%)
NODEINIT_LAB_TOOLS := $(CURDIR)/bin
LAB = $(SUDO) env "PATH=$$PATH:/usr/sbin:/sbin" \
	$(foreach name,CI http_proxy https_proxy no_proxy $(sort $(filter NODEINIT_%,$(.VARIABLES))),$(if $($(name)),"$(name)=$($(name))"))

.PHONY: build dist deb lab demo test test-unit test-e2e test-matrix test-vm soak bench bench-fleet lint clean

build:
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o bin/nodeinit ./cmd/nodeinit

dist:
	rm -rf dist
	go run ./tools/dist -version '$(VERSION)' $(if $(DIST_URL),-url '$(DIST_URL)')

# Only the .deb, of the binary that the lab's nodes get.
deb: build
	go run ./tools/dist -version '$(VERSION)' -deb-of '$(NODEINIT_BINARY)' -o '$(NODEINIT_DEB)'

$(NODEINIT_RELEASED): $(CURDIR)/bin/nodeinit-%:
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && git archive $* | tar -x -C "$$source" && \
		go build -C "$$source" -ldflags '-s -w -X main.version=$*' -o '$@' ./cmd/nodeinit

# A module of its own keeps the daemon's dependencies out of nodeinit's.
bin/containerd-2: test/lab/containerd/go.mod
	go build -C test/lab/containerd -tags no_btrfs,no_devmapper,no_zfs -ldflags '-s -w' -o '$(CURDIR)/$@/' tool && touch '$@'

lab: bin/containerd-2
	go build -ldflags '-s -w' -o bin/ ./test/lab/cmd/...

demo: build lab
	@$(LAB) bin/lab demo

test: test-unit
	@if [ "$(CI)" = true ] || $(SUDO) true; then \
		$(MAKE) --no-print-directory test-e2e && \
		$(MAKE) --no-print-directory test-e2e NODEINIT_LAB_CONTAINERD=1.7 RUN='$(PULL_TESTS)'; \
	else \
		echo 'Left out: the end-to-end tests in test/e2e. They need root, and sudo did not give it.'; \
	fi

# Only packages with tests: the others would add all of client-go to the race detector's build.
# It would also wait a second at each exit, and take seven times as long over the simulation in decision, which has no goroutines.
test-unit:
	packages=$$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...) && \
		CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -race $$(echo "$$packages" | grep -v -e /test/e2e -e '/internal/decision$$')
	go test ./internal/decision

test-e2e: build deb lab $(NODEINIT_RELEASED)
	go test -c -o bin/e2e.test ./test/e2e
	@cd test/e2e && $(LAB) ../../bin/e2e.test -test.v -test.timeout=25m -test.run='$(value RUN)' $(E2E_FLAGS)

# The main scenarios, on each pair of versions. A folder of containerd's programs can stand for 2.
KUBERNETES ?= 1.31.4 1.34.3
CONTAINERD ?= 1.7 2
test-matrix:
	@set -e; for kubernetes in $(KUBERNETES); do for containerd in $(CONTAINERD); do \
		echo "== Kubernetes $$kubernetes, containerd $$containerd"; \
		$(MAKE) --no-print-directory test-e2e NODEINIT_LAB_KUBERNETES=$$kubernetes NODEINIT_LAB_CONTAINERD=$$containerd \
			RUN='ServicesFirst|TheToken|AHostService|Garbage|OwnProbes|Prompt|WithoutTheGrant|NotReadyTaint|Uninstall|Kubeadm|EveryDaemonSet|$(PULL_TESTS)'; \
	done; done

test-vm: build lab
	go build -o bin/ ./test/vm
	@$(LAB) bin/vm $(VM_FLAGS)

SEED ?= 1
soak:
	@$(MAKE) --no-print-directory test-e2e RUN=TestSoak E2E_FLAGS='-soak-boots=100 -soak-seed=$(SEED) -test.timeout=2h'

bench: build lab
	go build -o bin/ ./test/bench
	@$(LAB) bin/bench $(BENCH)

bench-fleet:
	@$(MAKE) --no-print-directory bench BENCH='small-fleet pending-control pending-fleet burst-control burst fleet nodes'

lint:
	golangci-lint run ./...
	go vet ./...
	GOOS=darwin go build -o /dev/null ./cmd/nodeinit

clean:
	rm -rf bin dist
