#!/bin/bash
# Builds a Debian disk image for Kubernetes nodes, with nodeinit installed and the DaemonSets' images unpacked.
set -euo pipefail
umask 022

usage='usage: build.sh --nodeinit FILE --kubernetes DIR --output FILE [OPTION]...

  --nodeinit FILE       the binary
  --kubernetes DIR      holds kubelet; kubeadm, kubectl and kubelet.service are taken too if they are there
  --output FILE         the raw disk image to write
  --manifests PATH      a file or directory of DaemonSets, whose images are pulled
  --labels k=v,...      the labels of the nodes, for DaemonSets that select some
  --config FILE         becomes /etc/nodeinit/config.yaml; the images that it names are pulled too
  --files DIR           is laid over the root, before the pull
  --registry-auth FILE  a docker config.json for the pull, which is not kept in the image
  --pause-image REF     the sandbox image (default: registry.k8s.io/pause:3.10)
  --base DIR            the result of base.sh, which is otherwise run afresh
  --size SIZE           of the disk (default: 8G); cloud-init grows the root to fill a larger one'

fail() { echo "build.sh: $1" >&2; exit 2; }

here=$(dirname "$(realpath "$0")")
nodeinit='' kubernetes='' output='' manifests='' labels='' config='' files='' auth='' base=''
pause=registry.k8s.io/pause:3.10 size=8G
while (($#)); do
	case $1 in
	--nodeinit) nodeinit=${2-} ;;
	--kubernetes) kubernetes=${2-} ;;
	--output) output=${2-} ;;
	--manifests) manifests=${2-} ;;
	--labels) labels=${2-} ;;
	--config) config=${2-} ;;
	--files) files=${2-} ;;
	--registry-auth) auth=${2-} ;;
	--pause-image) pause=${2-} ;;
	--base) base=${2-} ;;
	--size) size=${2-} ;;
	-h | --help) echo "$usage"; exit ;;
	*) fail "unknown option $1; see --help" ;;
	esac
	[[ ${2-} ]] || fail "$1 needs a value"
	shift 2
done

[[ $nodeinit && $kubernetes && $output ]] || fail '--nodeinit, --kubernetes and --output are required; see --help'
for path in "$nodeinit" "$kubernetes/kubelet" "$(dirname -- "$output")/" "$manifests" "$config" "$auth" "${files:+$files/}" "${base:+$base/vmlinuz}"; do
	[[ ! $path || -e $path ]] || fail "cannot find $path"
done
[[ ! -e $output || -f $output ]] || fail "cannot write to $output: name a regular file"
[[ $pause =~ ^[A-Za-z0-9._:/@-]+$ ]] || fail "--pause-image $pause is no image reference"
[[ $size =~ ^[1-9][0-9]*G$ ]] || fail "cannot use --size $size: give whole gibibytes, such as 20G"
((EUID == 0)) || fail 'cannot build without root: use sudo'
for tool in sfdisk:fdisk mkfs.ext4:e2fsprogs mkfs.vfat:dosfstools mcopy:mtools; do
	command -v "${tool%:*}" >/dev/null || fail "cannot find ${tool%:*}: install the package ${tool#*:}"
done
nodeinit=$(realpath -- "$nodeinit")
[[ ! $config ]] || "$nodeinit" validate --config "$config"

work=$(mktemp -d "$(realpath -- "$output").XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

# The image's own tar unpacks, so that no link leads out of the root.
overlay() { tar -C "$1" -c . | chroot "$root" tar -x --no-same-owner --no-overwrite-dir --keep-directory-symlink; }

echo '== Debian'
if [[ $base ]]; then cp -a --reflink=auto -- "$base/." "$root"; else "$here/base.sh" "$root"; fi
overlay "$here/root"
ln -sf ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"

echo '== containerd, kubelet and nodeinit'
sed -i "s|PAUSE_IMAGE|$pause|" "$root/etc/containerd/config.toml"
# Network plugins install themselves in /opt/cni/bin, and expect the standard ones there.
install -D -t "$root/opt/cni/bin" "$root"/usr/lib/cni/*
for program in kubelet kubeadm kubectl; do
	[[ ! -e $kubernetes/$program ]] || install -t "$root/usr/bin" -- "$kubernetes/$program"
done
[[ ! -e $kubernetes/kubelet.service ]] || install -m 644 -t "$root/usr/lib/systemd/system" -- "$kubernetes/kubelet.service"
SYSTEMD_LOG_LEVEL=err chroot "$root" systemctl enable kubelet systemd-networkd
# containerd loads its own profile. This service would hold up the first boot to compile a hundred for desktop programs.
rm "$root/etc/systemd/system/sysinit.target.wants/apparmor.service"
"$nodeinit" install --root "$root"
[[ ! $config ]] || install -D -m 644 -- "$config" "$root/etc/nodeinit/config.yaml"
[[ ! $files ]] || overlay "$files"

echo '== Images'
unshare --mount --pid --fork --kill-child "$here/pull.sh" "$root" "$manifests" "$labels" "$auth"

echo '== The disk'
# Each machine makes its own identity.
: >"$root/etc/machine-id"
rm -f "$root"/{etc/hostname,etc/ssh/ssh_host_*,var/lib/dbus/machine-id,var/lib/containerd/io.containerd.grpc.v1.introspection/uuid}

esp=$work/esp
install -D "$root/usr/lib/systemd/boot/efi/systemd-bootx64.efi" "$esp/EFI/BOOT/BOOTX64.EFI"
cp -L "$root/vmlinuz" "$root/initrd.img" "$esp"
mkdir -p "$esp/loader/entries"
printf '%s\n' 'linux /vmlinuz' 'initrd /initrd.img' 'options root=LABEL=root ro console=ttyS0,115200' >"$esp/loader/entries/debian.conf"

# Both file systems are written straight into the file, which takes no loop device. Sizes are in MiB.
disk=$work/disk esp_start=1 esp_size=255
root_start=$((esp_start + esp_size))
root_size=$((${size%G} * 1024 - root_start - 1))
truncate --size "$size" "$disk"
printf '%s\n' 'label: gpt' "${esp_start}MiB,${esp_size}MiB,uefi" "${root_start}MiB,${root_size}MiB,linux" | sfdisk --quiet "$disk"
mkfs.vfat -C -n ESP "$esp.fat" $((esp_size * 1024)) >/dev/null
mcopy -s -i "$esp.fat" "$esp"/* ::
dd if="$esp.fat" of="$disk" bs=1M seek=$esp_start conv=notrunc,sparse status=none
mkfs.ext4 -q -L root -d "$root" -E offset=$((root_start << 20)) "$disk" "${root_size}M" ||
	fail "cannot fit $(du -sh "$root" | cut -f1) of files in $size: raise --size"
mv -- "$disk" "$output"
echo "Wrote $output."
