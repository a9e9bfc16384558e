#!/bin/bash
# Fills the store of the containerd in ROOT. build.sh runs this in new mount and PID namespaces, so that no mount or process
# outlives it.
set -euo pipefail
root=$1 manifests=$2 labels=$3 auth=$4

mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
# These stay out of the image: the manifests, the credentials, and a socket apart from that of the builder's own containerd.
mount -t tmpfs tmpfs "$root/run"
mkdir -p "$root/run/systemd/resolve"
[[ ! -e /etc/resolv.conf ]] || cp /etc/resolv.conf "$root/run/systemd/resolve/stub-resolv.conf"
[[ ! $manifests ]] || cp -rL -- "$manifests" "$root/run/manifests"
if [[ $auth ]]; then
	mount -t tmpfs tmpfs "$root/root"
	install -D -m 600 -- "$auth" "$root/root/.docker/config.json"
fi

export TMPDIR=/run PATH=/usr/local/bin:/usr/sbin:/usr/bin
chroot "$root" containerd --log-level=fatal &
containerd=$!

# The disk that a pull would measure is the builder's, not a node's.
pull() { chroot "$root" nodeinit pull --disk-limit 100 ${labels:+--labels "$labels"} "$@"; }
pull
[[ ! $manifests ]] || pull -f /run/manifests

kill "$containerd"
wait "$containerd"
