#!/bin/bash
# Installs tmsrd into a Debian 12 image with install.sh, and boots that in QEMU with no network, where guest.sh tries it.
# Usage, as root: systemd/vm/run.sh [FOLDER]. FOLDER keeps the image's files, so that a second run is quicker.
# WHEELS may name a folder with a CPU build of torch. ACCEL=kvm is quicker than emulation, where KVM works.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(realpath -m "${1:-/var/tmp/tmsrd-vm}")
root=$work/root

for program in mmdebstrap mke2fs qemu-system-x86_64; do
    command -v $program >/dev/null || {
        echo "Error: $program is missing. As root: apt-get install mmdebstrap e2fsprogs qemu-system-x86" >&2
        exit 1
    }
done

mkdir -p "$work"
if [[ ! -d $root ]]; then
    rm -rf "$root.new"
    mmdebstrap --variant=apt bookworm "$root.new" \
        --include=systemd-sysv,udev,dbus,kmod,linux-image-cloud-amd64,python3-venv,snmpd,tshark,curl
    mv "$root.new" "$root"
fi

rm -rf "$root/src" "$root/wheels"
mkdir "$root/src" "$root/wheels"
git ls-files -z | tar -c --null -T - | tar -x -C "$root/src"
[[ -z ${WHEELS:-} ]] || cp "$WHEELS"/*.whl "$root/wheels"
# pip reaches its index as this host does.
cp --remove-destination /etc/resolv.conf /etc/hosts /etc/ssl/certs/ca-certificates.crt "$root/etc"
chroot "$root" env -i PATH=/usr/sbin:/usr/bin PIP_FIND_LINKS=/wheels PIP_CERT=/etc/ca-certificates.crt PIP_QUIET=1 \
    /src/systemd/install.sh capture
rm -rf "$root/wheels" "$work/disk.img"
mke2fs -q -t ext4 -d "$root" "$work/disk.img" 16G

# systemd.run is a command for systemd to run as a service. The guest then powers off.
timeout 1h qemu-system-x86_64 -machine accel="${ACCEL:-tcg}" -cpu max -m 3G -nic none -no-reboot \
    -display none -serial stdio -monitor none -drive file="$work/disk.img",format=raw,if=virtio \
    -kernel "$root"/boot/vmlinuz-* -initrd "$root"/boot/initrd.img-* \
    -append "root=/dev/vda rw console=ttyS0 quiet panic=-1 systemd.mask=serial-getty@ttyS0.service \
        systemd.run=/src/systemd/vm/guest.sh systemd.run_success_action=poweroff systemd.run_failure_action=poweroff" \
    </dev/null | tee "$work/console.log"
grep -q "^ALL PASSED" "$work/console.log"
