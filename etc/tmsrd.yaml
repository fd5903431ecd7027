# An example to edit. Check it with `tmsrd check -c FILE`. Every key is described in docs/configure.md.
# `tmsrd init` writes one for your own routers.
# Relative paths start at this file's folder.
# Keys that are commented out show their defaults, unless they say otherwise.

name: core                       # the topics are tmsrd/core/...
interval: 5m                     # one matrix for each; intervals start at UTC multiples of this
# state_dir: /var/lib/tmsrd      # the store and trained models
# retention: {estimates: 100d, sums: 100d, samples: 400d, max_size: 20GB}     # docs/state.md

network:
  # self_traffic: true           # may a node send to itself? Edge ports count such traffic; uplinks don't
  nodes:                         # where traffic enters and leaves, in the order of the matrix
    ams: {group: west, prefixes: [192.0.2.0/26, "2001:db8:a::/48"]}
    par: {group: west, prefixes: [192.0.2.64/26]}
    vie: {group: east, prefixes: [192.0.2.128/26]}
    waw: {group: east, prefixes: [192.0.2.192/26]}
  groups:
    east: {prefixes: [198.51.100.0/24]}     # addresses that identify a group, but no node in it
  links:                         # needed only for link readings, and for grouping by distance
    - {between: [ams, par], metric: 10}
    - {between: [ams, vie], metric: 20}
    - {between: [par, vie], metric: 20}
    - {between: [vie, waw], metric: 10}

collectors:
  snmp:                          # docs/snmp.md
    devices:
      - &router                  # the devices below take their community from this one
        host: ams-r1.example.net
        community: change-me     # better: {file: secrets/snmp-community} or {env: SNMP_COMMUNITY}
        counters:
          - {interface: "xe-0/0/*", edge_of: ams}     # what ams sends and receives
          - {interface: ae0, link: [ams, par]}        # the load on a link, both ways
          - {interface: ae1, link: [ams, vie]}
          - {lsp: to-east, src: ams, dst: east}       # part of a row
      - <<: *router
        host: par-r1.example.net
        counters:
          - {interface: "xe-0/0/*", edge_of: par}
          - {interface: ae1, link: [par, vie]}
      - <<: *router
        host: vie-r1.example.net
        counters:
          - {interface: "xe-0/0/*", edge_of: vie}
          - {interface: ae2, link: [vie, waw]}
      - <<: *router
        host: waw-r1.example.net
        counters:
          - {interface: "xe-0/0/*", edge_of: waw}
  flow:                          # docs/flow.md
    listen: ["0.0.0.0:2055"]
    # active_timeout: 60s        # the longest that any exporter keeps a flow before it reports it
    exporters:                   # datagrams from other addresses are dropped
      - {address: 192.0.2.1, covers: ams, edge_interfaces: [3, 4]}

estimator:
  use: auto                      # or edtmsr-plus, edtmsr, shares, gravity
  # device: auto                 # or cpu, cuda
  # model: model.safetensors     # from `tmsrd train`; there is none by default
  # tuning: {enabled: true, every: 1d}              # train on the fine samples that the daemon collects
  # samples: {expected: true, stale_after: 7d}      # when the summary asks for a new fine sample

plugins:
  web: {}                        # a live page at http://127.0.0.1:9878/ (docs/web.md)
  prometheus: {}                 # metrics at http://127.0.0.1:9877/metrics (docs/monitoring.md)
  mqtt:                          # docs/topics.md
    url: "mqtts://broker.example.net"
    # username: tmsrd            # there is no login by default
    # password: {file: secrets/mqtt-password}
