#!/bin/sh
# Usage: provision.sh BINARY CONFIG. Runs as root on the machine that becomes the image, and removes both files.
set -eu
PATH=/usr/local/bin:$PATH

# A kubelet that keeps restarting for want of a cluster would start nodeinit's service on the builder.
systemctl stop kubelet
install -m 755 "$1" /usr/local/bin/nodeinit
install -D -m 644 "$2" /etc/nodeinit/config.yaml
rm "$1" "$2"
nodeinit validate
nodeinit install

# containerd 2 unpacks layers about twice as fast with igzip. Not every distribution has it.
apt-get install --yes isal || dnf install --assumeyes isa-l-tools || echo "igzip is not installed" >&2

systemctl start containerd
nodeinit pull
systemctl stop containerd

# Each machine makes its own identity, and runs its own user data.
cloud-init clean --logs
rm -f /var/lib/dbus/machine-id
: >/etc/machine-id
