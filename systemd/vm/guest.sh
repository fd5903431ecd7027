#!/bin/bash
# Runs inside the image that run.sh boots. It takes the installed unit through its life, polling snmpd on loopback.
set -eu
[[ $(</proc/cmdline) == *systemd.run=$0* ]] || {
    echo "Error: this rewrites the system's config, so it runs only in the guest of run.sh." >&2
    exit 1
}
exec > >(cat >/dev/console) 2>&1 # a pipe, so that nothing is coloured or paged
trap '(($? == 0)) || { echo "FAILED at: $BASH_COMMAND"; journalctl -u tmsrd -n 80; sleep 2; }' EXIT
config=/etc/tmsrd/tmsrd.yaml
drop_ins=/etc/systemd/system/tmsrd.service.d
secret=s3cret-community

passed() { echo "ok after $SECONDS s: $1"; }
property() { systemctl show tmsrd --value -p "$1"; }
is() { [[ $(property "$1") == $2 ]]; }
metric_is() { [[ $(curl -s 127.0.0.1:9877/metrics | grep -F "$1 " | grep -v '^#') == *" "$2 ]]; }
logged() { journalctl -u tmsrd -o cat "$@" >/dev/null; }
soon() {
    local deadline=$((SECONDS + 600))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 3
    done
}

printf 'agentaddress 127.0.0.1\nrocommunity %s 127.0.0.1\n' $secret >/etc/snmp/snmpd.conf
systemctl restart dbus snmpd
(umask 077 && echo $secret >/etc/tmsrd/secrets/snmp)
cat >$config <<END
interval: 20s
network: {nodes: {a: {prefixes: [127.0.0.0/8]}, b: }}
collectors:
  snmp:
    devices:
      - {host: 127.0.0.1, community: {file: secrets/snmp}, counters: [{interface: lo, edge_of: a}]}
  flow: {listen: ["127.0.0.1:2055"], active_timeout: 1s, exporters: [{address: 127.0.0.1, covers: b}]}
estimator: {use: edtmsr-plus, samples: {expected: false}}
plugins: {prometheus: }
END
setpriv --reuid nobody --regid nogroup --clear-groups cat $config && exit 1
tmsrd check
systemctl start tmsrd
is ActiveState active
started=$SECONDS
soon metric_is 'tmsrd_intervals_total{outcome="estimated"}' '[1-9]*'
passed "it starts, reads its secret, polls a device and estimates"
tmsrd status
curl --fail --silent --write-out '\n' 127.0.0.1:9877/healthz
soon is StatusText 'degraded: *flows of 127.0.0.1*'
logged -p warning..warning --grep "no ingress records"
passed "status, /healthz, the status text and the journal's priorities tell of the silent exporter"

pid=$(property MainPID)
sed -i '/^  flow:/d' $config
systemctl reload tmsrd
soon metric_is 'tmsrd_reloads_total{outcome="done"}' 1.0
soon is StatusText 'ok: *'
cp $config /tmp/good.yaml
echo "intervall: 5m" >>$config
systemctl reload tmsrd && exit 1
tmsrd status
cp /tmp/good.yaml $config
is MainPID "$pid"
passed "a reload takes a good config and refuses a bad one, in the same process"

while ((SECONDS < started + 200)); do sleep 3; done # the watchdog's time is 2 minutes and 2 intervals
is NRestarts 0
kill -STOP "$pid"
soon is NRestarts 1
logged --grep "Watchdog timeout"
soon is ActiveState active
soon metric_is 'tmsrd_intervals_total{outcome="estimated"}' '[1-9]*'
passed "the watchdog leaves a working daemon alone, and restarts a stuck one"

systemctl stop tmsrd
is Result success
is ExecMainStatus 0
tmsrd status && exit 1
passed "it stops cleanly"

install -D -m 644 -t $drop_ins /src/systemd/capture.conf
sed -i 's/^collectors:/&\n  capture: {interface: lo, covers: "*"}/' $config
systemctl start tmsrd
soon metric_is 'tmsrd_readings_total{collector="capture"}' '[1-9]*'
systemctl stop tmsrd
passed "it captures packets with the drop-in"

logged --grep $secret && exit 1
echo "ALL PASSED" >/dev/console
