# A Clos datacenter of two pods, with sFlow on the spines and SNMP on the racks' uplinks.
#
# Measured: the pairs of racks in different pods.
# Estimated: the pairs within a pod, whose traffic never reaches a spine. So no row is marked as validated.

name: clos
interval: 1m

network:
  self_traffic: false            # uplinks don't see what stays in a rack
  nodes:
    pod1-rack1: {prefixes: [198.51.100.0/26]}
    pod1-rack2: {prefixes: [198.51.100.64/26]}
    pod1-rack3: {prefixes: [198.51.100.128/26]}
    pod2-rack1: {prefixes: [203.0.113.0/26]}
    pod2-rack2: {prefixes: [203.0.113.64/26]}
    pod2-rack3: {prefixes: [203.0.113.128/26]}
  grouping: {by: pod}            # pod1 and pod2, from the racks' names

collectors:
  snmp:                          # docs/snmp.md
    devices:
      - &switch                  # the devices below take their credentials from this one
        host: pod1-rack1.example.net
        community: {file: secrets/snmp-community}
        counters: [{interface: "Ethernet5[01]/1", uplink_of: pod1-rack1}]
      - <<: *switch
        host: pod1-rack2.example.net
        counters: [{interface: "Ethernet5[01]/1", uplink_of: pod1-rack2}]
      - <<: *switch
        host: pod1-rack3.example.net
        counters: [{interface: "Ethernet5[01]/1", uplink_of: pod1-rack3}]
      - <<: *switch
        host: pod2-rack1.example.net
        counters: [{interface: "Ethernet5[01]/1", uplink_of: pod2-rack1}]
      - <<: *switch
        host: pod2-rack2.example.net
        counters: [{interface: "Ethernet5[01]/1", uplink_of: pod2-rack2}]
      - <<: *switch
        host: pod2-rack3.example.net
        counters: [{interface: "Ethernet5[01]/1", uplink_of: pod2-rack3}]
  flow:                          # docs/flow.md
    listen: ["0.0.0.0:6343"]
    active_timeout: 2s           # sFlow sends each sample at once
    exporters:
      # Traffic between pods crosses one spine, so the spines add up to all of it. If one is silent, no pair is measured.
      - {address: 192.0.2.1, covers: "*", sees: between_groups}
      - {address: 192.0.2.2, covers: "*", sees: between_groups}

plugins:
  mqtt:                          # docs/topics.md
    url: "mqtts://broker.example.net"
