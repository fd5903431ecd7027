#!/bin/sh
# Installs or upgrades tmsrd under /opt/tmsrd, with its unit. It keeps an existing config, and starts nothing.
# Usage, as root: systemd/install.sh [EXTRA...], where an extra is capture, demo or federation.
set -eu
cd "$(dirname "$0")/.."
umask 022 # the service's user must be able to read the program

fail() {
    echo "Error: $1" >&2
    exit 1
}

[ "$(id -u)" = 0 ] || fail "this installs under /opt and /etc. Run it with sudo."
for extra; do
    case $extra in
    capture | demo | federation) ;;
    *) fail "there is no extra '$extra'. Choose from: capture, demo, federation." ;;
    esac
done
python=${PYTHON:-/usr/bin/python3}
"$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
    fail "$python is not Python 3.11 or later with venv. Install python3-venv, or set PYTHON to another."
case $("$python" -c 'import sys; print(sys.base_prefix)') in
/home/* | /root/*) fail "$python is in a home folder, which the service cannot see. Set PYTHON to another." ;;
esac

"$python" -m venv /opt/tmsrd
copy=$(mktemp -d) # a build in the clone would leave root's files there
trap 'rm -rf "$copy"' EXIT
cp -r pyproject.toml README.md tmsrd collectors plugins "$copy"
/opt/tmsrd/bin/pip install --constraint constraints.txt "$copy${1:+[$(echo "$*" | tr ' ' ,)]}"
ln -sf /opt/tmsrd/bin/tmsrd /usr/local/bin/tmsrd

groupadd --system --force tmsrd-config
install -d -m 750 -g tmsrd-config /etc/tmsrd # the config may hold secrets
install -d -m 700 /etc/tmsrd/secrets
[ -e /etc/tmsrd/tmsrd.yaml ] || install -m 644 etc/tmsrd.yaml /etc/tmsrd/
install -m 644 systemd/tmsrd.service /etc/systemd/system/
[ ! -d /run/systemd/system ] || systemctl daemon-reload

echo "Installed. Edit /etc/tmsrd/tmsrd.yaml, and then run: systemctl enable tmsrd && systemctl restart tmsrd"
