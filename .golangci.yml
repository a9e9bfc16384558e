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
        # The decision does no I/O, and imports nothing that does.
        decision:
          list-mode: lax
          files: ["**/internal/api/*.go", "**/internal/decision/*.go", "**/internal/decision/**/*.go", "!$test"]
          deny:
            - {pkg: "os", desc: the decision does no I/O}
            - {pkg: "net", desc: the decision does no I/O}
            - {pkg: "syscall", desc: the decision does no I/O}
            - {pkg: "context", desc: the decision does no I/O}
            - {pkg: "k8s.io/client-go", desc: the decision does no I/O}
            - {pkg: "github.com/nodeinit/nodeinit/internal/kube", desc: the decision imports no layer that acts}
            - {pkg: "github.com/nodeinit/nodeinit/internal/host", desc: the decision imports no layer that acts}
            - {pkg: "github.com/nodeinit/nodeinit/internal/images", desc: the decision imports no layer that acts}
            - {pkg: "github.com/nodeinit/nodeinit/internal/agent", desc: the decision imports no layer that acts}
            - {pkg: "github.com/nodeinit/nodeinit/internal/cli", desc: the decision imports no layer that acts}
        # Data goes one way: health, then the rules, then report.
        health:
          list-mode: lax
          files: ["**/internal/decision/health/*.go"]
          deny:
            - {pkg: "github.com/nodeinit/nodeinit/internal/decision/startup", desc: health knows nothing of what follows it}
            - {pkg: "github.com/nodeinit/nodeinit/internal/decision/remediation", desc: health knows nothing of what follows it}
            - {pkg: "github.com/nodeinit/nodeinit/internal/decision$", desc: health knows nothing of what follows it}
            - {pkg: "github.com/nodeinit/nodeinit/internal/decision/report", desc: health knows nothing of what follows it}
        # Package decision passes on what one of these needs from another.
        rules:
          list-mode: lax
          files: ["**/internal/decision/startup/*.go", "**/internal/decision/remediation/*.go", "**/internal/decision/prepull/*.go", "**/internal/decision/rollout/*.go", "!$test"]
          deny:
            - {pkg: "github.com/nodeinit/nodeinit/internal/decision/startup", desc: the rules know nothing of each other or of words}
            - {pkg: "github.com/nodeinit/nodeinit/internal/decision/remediation", desc: the rules know nothing of each other or of words}
            - {pkg: "github.com/nodeinit/nodeinit/internal/decision$", desc: the rules know nothing of each other or of words}
            - {pkg: "github.com/nodeinit/nodeinit/internal/decision/report", desc: the rules know nothing of each other or of words}
        # Each of these speaks to one outside system, for the agent and the commands.
        systems:
          list-mode: lax
          files: ["**/internal/kube/*.go", "**/internal/kube/**/*.go", "**/internal/host/*.go", "**/internal/host/**/*.go", "**/internal/images/*.go", "**/internal/images/**/*.go"]
          deny:
            - {pkg: "github.com/nodeinit/nodeinit/internal/agent$", desc: the agent and the commands call these}
            - {pkg: "github.com/nodeinit/nodeinit/internal/cli", desc: the agent and the commands call these}
        # The commands start the agent.
        agent:
          list-mode: lax
          files: ["**/internal/agent/*.go", "**/internal/agent/**/*.go"]
          deny:
            - {pkg: "github.com/nodeinit/nodeinit/internal/cli", desc: the commands call the agent}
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
