# The .deb and the .rpm. tools/dist runs nfpm on this file, in a directory that holds what the tarball holds and these scripts.
name: nodeinit
arch: ${ARCH}
platform: linux
version: ${VERSION}
version_schema: none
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
contents:
  - {src: nodeinit, dst: /usr/bin/nodeinit}
  - {src: nodeinit.8.gz, dst: /usr/share/man/man8/nodeinit.8.gz}
  - {src: nodeinit.schema.json, dst: /usr/share/nodeinit/nodeinit.schema.json}
  - {src: completions/nodeinit.bash, dst: /usr/share/bash-completion/completions/nodeinit}
  - {src: completions/nodeinit.fish, dst: /usr/share/fish/vendor_completions.d/nodeinit.fish}
  - {src: completions/_nodeinit, dst: /usr/share/zsh/vendor-completions/_nodeinit, packager: deb}
  - {src: completions/_nodeinit, dst: /usr/share/zsh/site-functions/_nodeinit, packager: rpm}
  - {src: LICENSE, dst: /usr/share/doc/nodeinit/copyright, packager: deb}
  - {src: LICENSE, dst: /usr/share/licenses/nodeinit/LICENSE, type: license, packager: rpm}
  # rpm removes only the directories that a package names.
  - {dst: /usr/share/nodeinit, type: dir, packager: rpm}
  - {dst: /usr/share/licenses/nodeinit, type: dir, packager: rpm}
# containerd 2 unpacks layers about twice as fast with igzip.
overrides:
  deb: {recommends: [isal]}
  rpm: {recommends: [isa-l-tools]}
scripts:
  postinstall: postinstall.sh
  preremove: preremove.sh
rpm:
  # The default is this machine's name, which nobody else could reproduce.
  buildhost: localhost
