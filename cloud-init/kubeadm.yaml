#cloud-config
# A worker whose image has containerd, kubelet and kubeadm, and no nodeinit.
write_files:
  - path: /etc/nodeinit/config.yaml
    permissions: "0600"
    content: |
      apiVersion: nodeinit/v1
      kind: Config
      daemonSets:
        require: [kube-system/cilium]
      images:
        pull: [registry.example/cilium:v1.18.2]
runcmd:
  - - sh
    - -c
    - |
      mkdir -p "${3%/*}" && new=$(mktemp "$3.XXXXXX") || exit
      trap 'rm -f "$new"' EXIT
      for pause in 0 2 4 8; do
        sleep $pause
        curl -fsSL --globoff --connect-timeout 10 --max-time 60 -o "$new" --url "$1" || continue
        echo "$2  $new" | sha256sum -c --status && chmod 755 "$new" && mv -f "$new" "$3" && exit
        echo "cannot install $3: wanted SHA-256 $2, got $(sha256sum <"$new")" >&2
        exit 1
      done
      echo "cannot download $3" >&2
      exit 1
    - fetch-nodeinit
    - "https://files.example/nodeinit"   # yours, and its SHA-256
    - "0000000000000000000000000000000000000000000000000000000000000000"
    - /usr/local/bin/nodeinit
  - [/usr/local/bin/nodeinit, install, --start, --require-config]
  # After nodeinit, so that the Node is created with the taint. It runs even if the above fails.
  - [systemctl, enable, kubelet]
  - [kubeadm, join, "api.example:6443", --token, TOKEN, --discovery-token-ca-cert-hash, "sha256:HASH"]
