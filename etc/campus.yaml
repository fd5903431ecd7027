# A campus with SNMP alone: each building's total, and the load on each link to the two core switches.
#
# No pair is measured and no row is validated. The matrix adds up to the counters, but how it divides them is a rough
# estimate of unknown error. A fine sample, even a rare one, changes that: see docs/flow.md.

name: campus
interval: 5m

network:
  nodes:
    library: {group: north}
    labs: {group: north}
    dorms: {group: south}
    offices: {group: south}
    internet: {at: core1}        # a node need not have a router of its own
  transit: [core2]               # carries no traffic of its own
  links:
    - {between: [core1, core2]}
    - {between: [library, core1]}
    - {between: [labs, core1]}
    - {between: [labs, core2]}
    - {between: [dorms, core2]}
    - {between: [offices, core2]}

collectors:
  snmp:                          # docs/snmp.md
    devices:
      - &switch                  # the devices below take their settings from this one
        host: core1.example.net
        community: {file: secrets/snmp-community}
        refresh: 10s             # how often these switches update their counters
        counters:
          - {interface: Te1/1/1, edge_of: internet}
          - {interface: Po1, link: [core1, core2]}    # the device's own router comes first
          - {interface: Te1/0/1, link: [core1, library]}
          - {interface: Te1/0/2, link: [core1, labs]}
      - <<: *switch
        host: core2.example.net
        counters:
          - {interface: Te1/0/2, link: [core2, labs]}
          - {interface: Te1/0/3, link: [core2, dorms]}
          - {interface: Te1/0/4, link: [core2, offices]}
      # The access ports are Gi1/0/1 and on. The uplinks, Te1/1/1 and Te1/1/2, are read at the core.
      - {<<: *switch, host: library.example.net, counters: [{interface: "Gi*", edge_of: library}]}
      - {<<: *switch, host: labs.example.net, counters: [{interface: "Gi*", edge_of: labs}]}
      - {<<: *switch, host: dorms.example.net, counters: [{interface: "Gi*", edge_of: dorms}]}
      - {<<: *switch, host: offices.example.net, counters: [{interface: "Gi*", edge_of: offices}]}

estimator:
  samples: {expected: false}     # the summary won't keep asking for a fine sample

plugins:
  mqtt:                          # docs/topics.md
    url: "mqtts://broker.example.net"
