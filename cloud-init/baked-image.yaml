#cloud-config
# For an image built with "nodeinit install --root DIR --require-config", with kubelet disabled.
# nodeinit's unit is enabled there. It starts as soon as this file is written, well before runcmd.
write_files:
  - path: /etc/nodeinit/config.yaml
    permissions: "0600"
    content: |
      apiVersion: nodeinit/v1
      kind: Config
      daemonSets:
        require: [kube-system/cilium]
runcmd:
  # nodeinit starts a kubelet that has its files. Keep this, or your join, so that the node joins without it too.
  - [systemctl, enable, --now, --no-block, kubelet]
