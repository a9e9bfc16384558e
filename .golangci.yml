version: "2"

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - nilnesserr
    - nolintlint
    - unconvert
    - usestdlibvars
  disable:
    - govet # `make lint` runs go vet itself.
  settings:
    depguard:
      rules:
        # No client, no file, and nothing that has either.
        pure:
          list-mode: lax
          files:
            - "**/internal/observed/*.go"
            - "**/internal/waits/*.go"
            - "**/internal/health/*.go"
            - "**/internal/startup/*.go"
            - "**/internal/remediation/*.go"
            - "**/internal/prepull/*.go"
            - "**/internal/rollout/*.go"
            - "**/internal/decision/*.go"
            - "**/internal/report/*.go"
            - "**/internal/fleet/*.go"
            - "**/internal/plan/*.go"
            - "**/internal/pods/*.go"
            - "**/internal/toleration/*.go"
            - "!$test"
          deny:
            - {pkg: "os", desc: pure packages do no I/O}
            - {pkg: "net", desc: pure packages do no I/O}
            - {pkg: "syscall", desc: pure packages do no I/O}
            - {pkg: "context", desc: pure packages do no I/O}
            - {pkg: "k8s.io/client-go", desc: pure packages do no I/O}
            - {pkg: "github.com/nodeinit/nodeinit/internal/check$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/cluster$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/credentials$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/download$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/host$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/kubelet$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/metrics$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/probe$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/pull$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/remote$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/service$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/specs$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/state$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/agent$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/node$", desc: pure packages import no adapter}
            - {pkg: "github.com/nodeinit/nodeinit/internal/doctor$", desc: pure packages import no adapter}
        # Data goes one way: health, startup, remediation, report.
        health:
          list-mode: lax
          files:
            - "**/internal/health/*.go"
          deny:
            - {pkg: "github.com/nodeinit/nodeinit/internal/startup$", desc: health knows nothing of what follows it}
            - {pkg: "github.com/nodeinit/nodeinit/internal/remediation$", desc: health knows nothing of what follows it}
            - {pkg: "github.com/nodeinit/nodeinit/internal/decision$", desc: health knows nothing of what follows it}
            - {pkg: "github.com/nodeinit/nodeinit/internal/report$", desc: health knows nothing of what follows it}
        # Package decision passes on what one of these needs from the other.
        rules:
          list-mode: lax
          files:
            - "**/internal/startup/*.go"
            - "**/internal/remediation/*.go"
            - "**/internal/prepull/*.go"
            - "**/internal/rollout/*.go"
            - "!$test"
          deny:
            - {pkg: "github.com/nodeinit/nodeinit/internal/startup$", desc: the rules know nothing of each other or of words}
            - {pkg: "github.com/nodeinit/nodeinit/internal/remediation$", desc: the rules know nothing of each other or of words}
            - {pkg: "github.com/nodeinit/nodeinit/internal/decision$", desc: the rules know nothing of each other or of words}
            - {pkg: "github.com/nodeinit/nodeinit/internal/report$", desc: the rules know nothing of each other or of words}
        # Each speaks to one outside system.
        adapters:
          list-mode: lax
          files:
            - "**/internal/check/*.go"
            - "**/internal/cluster/*.go"
            - "**/internal/credentials/*.go"
            - "**/internal/download/*.go"
            - "**/internal/host/*.go"
            - "**/internal/kubelet/*.go"
            - "**/internal/metrics/*.go"
            - "**/internal/probe/*.go"
            - "**/internal/pull/*.go"
            - "**/internal/service/*.go"
            - "**/internal/specs/*.go"
            - "**/internal/state/*.go"
          deny:
            - {pkg: "github.com/nodeinit/nodeinit/internal/agent$", desc: adapters are called by these}
            - {pkg: "github.com/nodeinit/nodeinit/internal/node$", desc: adapters are called by these}
            - {pkg: "github.com/nodeinit/nodeinit/internal/doctor$", desc: adapters are called by these}
        # Only cmd/nodeinit parses flags.
        commands:
          list-mode: lax
          files:
            - "**/internal/**/*.go"
          deny:
            - {pkg: "github.com/urfave/cli", desc: flags belong in cmd/nodeinit}
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
