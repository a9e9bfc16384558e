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
        # Each directory of internal/ is a layer, and may import only those before it. docs/architecture.md has the table.
        input:
          list-mode: lax
          files: ["**/internal/input/**", "!$test"]
          deny: [&upwards {pkg: github.com/nodeinit/nodeinit/internal/, desc: a layer imports only those before it}]
          allow: [&input github.com/nodeinit/nodeinit/internal/input]
        background:
          list-mode: lax
          files: ["**/internal/background/**", "!$test"]
          deny: [*upwards]
          allow: [*input, &background github.com/nodeinit/nodeinit/internal/background]
        api:
          list-mode: lax
          files: ["**/internal/api/**", "!$test"]
          deny: [*upwards]
          allow: [*input, *background, &api github.com/nodeinit/nodeinit/internal/api]
        config:
          list-mode: lax
          files: ["**/internal/config/**", "!$test"]
          deny: [*upwards]
          allow: [*input, *background, *api, &config github.com/nodeinit/nodeinit/internal/config]
        platform:
          list-mode: lax
          files: ["**/internal/platform/**", "!$test"]
          deny: [*upwards]
          allow: [*input, *background, *api, *config, &platform github.com/nodeinit/nodeinit/internal/platform]
        decision:
          list-mode: lax
          files: ["**/internal/decision/**", "!$test"]
          deny: [*upwards]
          allow: [*input, *background, *api, *config, *platform, &decision github.com/nodeinit/nodeinit/internal/decision]
        state:
          list-mode: lax
          files: ["**/internal/state/**", "!$test"]
          deny: [*upwards]
          allow: [*input, *background, *api, *config, *platform, *decision, &state github.com/nodeinit/nodeinit/internal/state]
        kube:
          list-mode: lax
          files: ["**/internal/kube/**", "!$test"]
          deny: [*upwards]
          allow: [*input, *background, *api, *config, *platform, *decision, *state, &kube github.com/nodeinit/nodeinit/internal/kube]
        host:
          list-mode: lax
          files: ["**/internal/host/**", "!$test"]
          deny: [*upwards]
          allow: [*input, *background, *api, *config, *platform, *decision, *state, *kube, &host github.com/nodeinit/nodeinit/internal/host]
        images:
          list-mode: lax
          files: ["**/internal/images/**", "!$test"]
          deny: [*upwards]
          allow: [*input, *background, *api, *config, *platform, *decision, *state, *kube, *host, &images github.com/nodeinit/nodeinit/internal/images]
        agent:
          list-mode: lax
          files: ["**/internal/agent/**", "!$test"]
          deny: [*upwards]
          allow: [*input, *background, *api, *config, *platform, *decision, *state, *kube, *host, *images, &agent github.com/nodeinit/nodeinit/internal/agent]
        # The decision does no I/O.
        pure:
          list-mode: lax
          files: ["**/internal/api/**", "**/internal/platform/**", "**/internal/decision/**", "!$test"]
          deny:
            - {pkg: os, desc: the decision does no I/O}
            - {pkg: net, desc: the decision does no I/O}
            - {pkg: syscall, desc: the decision does no I/O}
            - {pkg: context, desc: the decision does no I/O}
            - {pkg: k8s.io/client-go, desc: the decision does no I/O}
            - {pkg: github.com/nodeinit/nodeinit/internal/background, desc: the decision does no I/O}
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
        # Only cmd/nodeinit parses flags.
        flags:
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
