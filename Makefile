VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# A regular expression that picks end-to-end tests, and more flags for them, such as -test.parallel=1.
RUN ?= .
E2E_FLAGS ?=
# The tests that also run on containerd 1.7.
PULL_TESTS := PrePull|Private|Archives|GoesOn|Download(Leaves|With|Uses|Has|Counts)|Downloads|Downloaded|CutOff/(killed_with|containerd)|MirrorsAre|OddRegistries
# The benchmarks to run, after any flags for them: see bin/bench -help.
BENCH ?= pending-pod boot eks fast-registry slow-link pull release window ramp idle

# The same flags everywhere, so that the dependencies are compiled once.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false

# Everything is built as the user. Only the lab runs as root, and sudo would drop its settings.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
NODEINIT_BINARY ?= $(CURDIR)/bin/nodeinit
NODEINIT_DEB := $(CURDIR)/bin/nodeinit.deb
NODEINIT_GO_INSTALLED := $(CURDIR)/bin/go-installed/nodeinit
# The releases that the tests upgrade from.
RELEASED := 8a9f027 f50fd7e
NODEINIT_RELEASED := $(RELEASED:%=$(CURDIR)/bin/nodeinit-%)
NODEINIT_LAB_TOOLS := $(CURDIR)/bin
LAB = $(SUDO) env "PATH=$$PATH:/usr/sbin:/sbin" \
	$(foreach name,CI http_proxy https_proxy no_proxy $(sort $(filter NODEINIT_%,$(.VARIABLES))),$(if $($(name)),"$(name)=$($(name))"))

.PHONY: build dist deb go-installed lab demo test test-unit test-e2e test-old-containerd test-matrix test-vm soak bench bench-fleet lint clean

build:
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o bin/nodeinit ./cmd/nodeinit

# The versions are pinned, since others may write other bytes. Go builds GoReleaser if it is not installed.
GORELEASER ?= $(or $(shell command -v goreleaser),go run github.com/goreleaser/goreleaser/v2@v2.11.2)
CYCLONEDX := github.com/CycloneDX/cyclonedx-gomod/cmd/cyclonedx-gomod@v1.10.0
# Where the files will be served, for the krew manifest.
DIST_URL ?= https://files.example/nodeinit
SOURCE_DATE_EPOCH ?= $(shell git log -1 --no-show-signature --format=%ct)
# A snapshot needs no tag and no remote, and publishes nothing.
SNAPSHOT = rm -rf bin/contents && semver=$$(go run ./tools/dist version '$(VERSION)' '$(SOURCE_DATE_EPOCH)') && \
	VERSION='$(VERSION)' SEMVER=$$semver DATE=$$(date -u -d '@$(SOURCE_DATE_EPOCH)' +%FT%TZ) SOURCE_DATE_EPOCH='$(SOURCE_DATE_EPOCH)' \
	DIST_URL='$(DIST_URL:%/=%)' TZ=UTC PATH="$(CURDIR)/bin/tools:$$PATH" $(GORELEASER) release --snapshot --clean

dist: build
	rm -rf dist
	GOBIN='$(CURDIR)/bin/tools' go install $(CYCLONEDX)
	$(SNAPSHOT)
	mkdir dist
	find bin/goreleaser -maxdepth 1 -type f -name '*nodeinit*' -exec mv -t dist {} +
	mv bin/goreleaser/krew/nodeinit.yaml dist/nodeinit.krew.yaml
	cd dist && export LC_ALL=C && sha256sum *nodeinit* >SHA256SUMS && cat SHA256SUMS

# The release's .deb for the lab's nodes. GoReleaser has no flag to release one platform, so sed narrows its config.
deb: build
	sed "s/targets: .*/targets: [linux_$$(go env GOARCH)]/" .goreleaser.yaml >bin/goreleaser.yaml
	$(SNAPSHOT) --config bin/goreleaser.yaml --skip sbom
	mv bin/goreleaser/*.deb '$(NODEINIT_DEB)'

# The binary that go install makes in a clone of HEAD. Go takes its version from git, so -buildvcs=false is left out.
go-installed:
	clone=$$(mktemp -d) && trap 'rm -rf "$$clone"' EXIT && git clone --quiet . "$$clone" && cd "$$clone" && \
		GOFLAGS=-trimpath GOBIN='$(dir $(NODEINIT_GO_INSTALLED))' go install ./cmd/nodeinit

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
		$(MAKE) --no-print-directory test-e2e; \
	else \
		echo 'Left out: the end-to-end tests in test/e2e. They need root, and sudo did not give it.'; \
	fi

# These packages start no goroutine, and the race detector would make their tests seven times as slow.
SEQUENTIAL := /internal/(decision|config|platform|state|cli/plan|kube/manifests|images/specs|host/kubelet|host/systemd/syntax)|/tools/|/test/lab/(history|release)
# Only packages with tests: the others would add all of client-go to the race detector's build.
UNIT := go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -v /test/e2e

test-unit:
	@go test $$($(UNIT) | grep -E '$(SEQUENTIAL)')
	@CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -race $$($(UNIT) | grep -vE '$(SEQUENTIAL)')

test-e2e: build deb go-installed lab $(NODEINIT_RELEASED)
	go test -c -o bin/e2e.test ./test/e2e
	@cd test/e2e && $(LAB) ../../bin/e2e.test -test.v -test.timeout=25m -test.run='$(value RUN)' $(E2E_FLAGS)

test-old-containerd:
	@$(MAKE) --no-print-directory test-e2e NODEINIT_LAB_CONTAINERD=1.7 RUN='$(PULL_TESTS)'

# The main scenarios, on each pair of versions. A folder of containerd's programs can stand for 2.
KUBERNETES ?= 1.31.4 1.34.3
CONTAINERD ?= 1.7 2
test-matrix:
	@set -e; for kubernetes in $(KUBERNETES); do for containerd in $(CONTAINERD); do \
		echo "== Kubernetes $$kubernetes, containerd $$containerd"; \
		$(MAKE) --no-print-directory test-e2e NODEINIT_LAB_KUBERNETES=$$kubernetes NODEINIT_LAB_CONTAINERD=$$containerd \
			RUN='ServicesFirst|TheToken|AHostService|Garbage|OwnProbes|Prompt|WithoutTheGrant|OthersCordons|Uninstall|Kubeadm|EveryDaemonSet|$(PULL_TESTS)'; \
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
	$(GORELEASER) check
	actionlint

clean:
	rm -rf bin dist
