# Run this with `make dist`, which sets the variables below and collects the release's files in dist/.
# The version and the date come from make, because GoReleaser reads neither from a clone that has no remote.
version: 2
project_name: nodeinit
dist: bin/goreleaser

snapshot:
  version_template: "{{ .Env.SEMVER }}"

env:
  # They are set here so that the caller's environment cannot change the result. They match the Makefile's, to share its build cache.
  - CGO_ENABLED=0
  - GOFLAGS=-trimpath -buildvcs=false
  - GOWORK=off
  # File names spell a pre-release as dpkg and rpm do.
  - FILE_VERSION={{ replace .Env.SEMVER "-" "~" }}

before:
  hooks:
    - packaging/contents.sh bin/nodeinit bin/contents
    - go run ./tools/dist chart {{ .Version }} bin/contents/chart

builds:
  - id: nodeinit
    main: ./cmd/nodeinit
    targets: [linux_amd64_v1, linux_arm64_v8.0]
    ldflags: &ldflags ["-s -w -X main.version={{ .Env.VERSION }}"]
    # An archive takes a binary's date from here, and ignores the one in builds_info.
    mod_timestamp: &seconds "{{ .Env.SOURCE_DATE_EPOCH }}"
    hooks:
      # User data downloads the bare binary. GoReleaser gives it a release name only when it uploads it.
      post: cp "{{ .Path }}" bin/goreleaser/nodeinit_{{ .Env.FILE_VERSION }}_{{ .Os }}_{{ .Arch }}
  - id: plugin
    main: ./cmd/nodeinit
    binary: kubectl-nodeinit
    targets: [linux_amd64_v1, linux_arm64_v8.0, darwin_amd64_v1, darwin_arm64_v8.0]
    ldflags: *ldflags
    mod_timestamp: *seconds

# Each file has a fixed owner, mode and date, so that every build of a commit gives the same bytes.
archives:
  - id: nodeinit
    ids: [nodeinit]
    name_template: "nodeinit_{{ .Env.FILE_VERSION }}_{{ .Os }}_{{ .Arch }}"
    builds_info: &executable {owner: root, group: root, mode: 0755, mtime: "{{ .Env.DATE }}"}
    files:
      - {src: LICENSE, info: &file {owner: root, group: root, mode: 0644, mtime: "{{ .Env.DATE }}"}}
      - {src: bin/contents/nodeinit.*, strip_parent: true, info: *file}
      - {src: bin/contents/completions, dst: completions, info: *file}
  - id: plugin
    ids: [plugin]
    name_template: "kubectl-nodeinit_{{ .Env.FILE_VERSION }}_{{ .Os }}_{{ .Arch }}"
    builds_info: *executable
    files:
      - {src: LICENSE, info: *file}
  - id: chart
    meta: true
    formats: [tgz]
    name_template: "nodeinit-{{ .Version }}"
    files:
      - {src: bin/contents/chart, dst: nodeinit, info: *file}

nfpms:
  - ids: [nodeinit]
    formats: [deb, rpm]
    file_name_template: "{{ .ConventionalFileName }}"
    release: "1"
    section: admin
    priority: optional
    maintainer: nodeinit
    license: Apache-2.0
    description: |
      Bring a Kubernetes node up in the right order
      nodeinit pre-pulls the DaemonSets' images, starts kubelet with a startup
      taint and a reduced maxPods, and undoes both when the node's services are
      healthy. It does nothing until "nodeinit install" has been run.
    mtime: "{{ .Env.DATE }}"
    contents:
      - {src: bin/contents/nodeinit.8.gz, dst: /usr/share/man/man8/nodeinit.8.gz, file_info: *file}
      - {src: bin/contents/nodeinit.schema.json, dst: /usr/share/nodeinit/nodeinit.schema.json, file_info: *file}
      - {src: bin/contents/completions/nodeinit.bash, dst: /usr/share/bash-completion/completions/nodeinit, file_info: *file}
      - {src: bin/contents/completions/nodeinit.fish, dst: /usr/share/fish/vendor_completions.d/nodeinit.fish, file_info: *file}
      - {src: bin/contents/completions/_nodeinit, dst: /usr/share/zsh/vendor-completions/_nodeinit, packager: deb, file_info: *file}
      - {src: bin/contents/completions/_nodeinit, dst: /usr/share/zsh/site-functions/_nodeinit, packager: rpm, file_info: *file}
      - {src: LICENSE, dst: /usr/share/doc/nodeinit/copyright, packager: deb, file_info: *file}
      - {src: LICENSE, dst: /usr/share/licenses/nodeinit/LICENSE, type: license, packager: rpm, file_info: *file}
      # rpm removes only the directories that a package names.
      - {dst: /usr/share/nodeinit, type: dir, packager: rpm, file_info: *executable}
      - {dst: /usr/share/licenses/nodeinit, type: dir, packager: rpm, file_info: *executable}
    # containerd 2 unpacks layers about twice as fast with igzip.
    overrides:
      deb: {recommends: [isal]}
      rpm: {recommends: [isa-l-tools]}
    scripts:
      postinstall: packaging/postinstall.sh
      preremove: packaging/preremove.sh
    rpm:
      # The default is this machine's name, which nobody else could reproduce.
      buildhost: localhost

sboms:
  - artifacts: binary
    ids: [nodeinit]
    documents: ["nodeinit_{{ .Env.FILE_VERSION }}_{{ .Os }}_{{ .Arch }}.cdx.json"]
    cmd: cyclonedx-gomod
    # A serial number or a timestamp would differ between builds.
    args: [bin, -json, -std, -noserial, -notimestamp, -version, "{{ .Env.VERSION }}", -output, $document, $artifact]

krews:
  - ids: [plugin]
    url_template: "{{ .Env.DIST_URL }}/{{ .ArtifactName }}"
    short_description: See and release the nodes that nodeinit holds
    description: Lists nodes with what they wait for, sums up their boot times, and releases or holds them.

# GoReleaser writes the krew manifest after its checksums and signatures, which would leave the manifest out.
# So make writes SHA256SUMS, and the release workflow signs and publishes the result.
checksum:
  disable: true
release:
  disable: true
