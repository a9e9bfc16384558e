#cloud-config
# A machine that pulls its images now, and joins when it leaves the pool. This runs only at the first
# boot, and a later boot may still be a warming one, so a unit decides when kubelet starts.
#
# The image has nodeinit, a kubelet that is disabled, and your /usr/local/bin/in-service: a program
# that asks the cloud, and exits with 0 once the machine has left the pool.
write_files:
  - path: /etc/nodeinit/config.yaml
    permissions: "0600"
    content: |
      apiVersion: nodeinit/v1
      kind: Config
      kubelet:
        start: never   # Until kubelet starts, nodeinit only pulls, and no deadline runs.
      daemonSets:
        require: [kube-system/cilium]
      images:
        pull: [registry.example/cilium:v1.18.2]
  - path: /etc/systemd/system/leave-pool.service
    content: |
      [Unit]
      Description=Start kubelet when the machine leaves the warm pool

      [Service]
      # It keeps asking, since a running or hibernated machine leaves the pool without a boot.
      # Kubelet's unit brings nodeinit up. With kubeadm, join here, with a token that is still valid.
      ExecStart=/bin/sh -c 'until /usr/local/bin/in-service; do sleep 1; done; systemctl enable --now kubelet'
      Restart=on-failure
      RestartSec=5

      [Install]
      WantedBy=multi-user.target
runcmd:
  # The units come first: if a reboot cuts runcmd short, the rest of it never runs.
  - [nodeinit, install, --require-config]
  - [systemctl, enable, --now, --no-block, leave-pool]
  - [nodeinit, pull]
  # Tell the pool here that the machine is warm, or it may be stopped in mid-pull.
