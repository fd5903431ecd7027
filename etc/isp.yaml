# An ISP that exports sampled IPFIX from its two peering routers only, and polls every router over SNMP.
#
# Measured and validated: the rows of ams-ix and vie-transit, that is, what comes in from the Internet.
# Estimated from totals and link loads, and marked as not validated: what the customers send.

name: isp
interval: 5m

network:
  nodes:
    # Customers, by the site that they connect to.
    ams: {group: west, prefixes: [198.51.100.0/25, "2001:db8:a::/48"]}
    par: {group: west, prefixes: [198.51.100.128/25, "2001:db8:b::/48"]}
    vie: {group: east, prefixes: [203.0.113.0/25, "2001:db8:c::/48"]}
    waw: {group: east, prefixes: [203.0.113.128/25, "2001:db8:d::/48"]}
    # The peering routers' outer ports. Traffic to the Internet is placed by its BGP next hop.
    ams-ix: {group: west, prefixes: [192.0.2.0/26], next_hops: [192.0.2.0/26]}
    vie-transit: {group: east, prefixes: [192.0.2.64/26], next_hops: [192.0.2.64/26]}
  links:                         # with their IGP metrics
    - {between: [ams, ams-ix], metric: 1}
    - {between: [vie, vie-transit], metric: 1}
    - {between: [ams, par], metric: 10}
    - {between: [ams, vie], metric: 20}
    - {between: [par, vie], metric: 25}
    - {between: [vie, waw], metric: 10}

collectors:
  snmp:                          # docs/snmp.md
    devices:
      - &router                  # the devices below take their credentials from this one
        host: ams.example.net
        community: {file: secrets/snmp-community}
        counters:
          - {description: "CUST:*", edge_of: ams}     # new customers are found by their ports' descriptions
          - {interface: ae0, link: [ams, ams-ix]}     # the device's own router comes first
          - {interface: ae1, link: [ams, par]}
          - {interface: ae2, link: [ams, vie]}
      - <<: *router
        host: par.example.net
        counters:
          - {description: "CUST:*", edge_of: par}
          - {interface: ae1, link: [par, ams]}        # a link's second end is optional, and stands in for the first
          - {interface: ae2, link: [par, vie]}
      - <<: *router
        host: vie.example.net
        counters:
          - {description: "CUST:*", edge_of: vie}
          - {interface: ae0, link: [vie, vie-transit]}
          - {interface: ae3, link: [vie, waw]}
      - <<: *router
        host: waw.example.net
        counters:
          - {description: "CUST:*", edge_of: waw}
      - <<: *router
        host: ams-ix.example.net
        counters:
          - {interface: et-0/0/0, edge_of: ams-ix}    # the flows' sampled bytes are scaled to this counter
      - <<: *router
        host: vie-transit.example.net
        counters:
          - {interface: et-0/0/0, edge_of: vie-transit}
  flow:                          # docs/flow.md
    listen: ["0.0.0.0:4739"]
    active_timeout: 60s          # as on the routers
    exporters:
      # The ifIndex of et-0/0/0. What comes in on other ports entered the network elsewhere, and is not counted.
      - {address: 192.0.2.1, covers: ams-ix, edge_interfaces: [521]}
      - {address: 192.0.2.65, covers: vie-transit, edge_interfaces: [521]}

plugins:
  mqtt:                          # docs/topics.md
    url: "mqtts://broker.example.net"
