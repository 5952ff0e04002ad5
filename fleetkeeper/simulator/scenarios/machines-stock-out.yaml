description: >
  200 ten-minute jobs land at once on a pool of machines, and the two cheapest spot sizes are out of stock.
  A VM boots in 120 seconds, and Azure takes 20 seconds to say that it has no capacity.
duration: 30m

config:
  pools:
    linux:
      mode: manage
      machines: {cpus: 4}
      demand: {type: push}
      busy: check-in
      max_nodes: 1000

timeline:
  - stock_out: {scale_set: linux, spot: true, sizes: [Standard_D4ads_v5, Standard_D4as_v5]}
  - {at: 70s, submit: {count: 200, duration: 10m}}

expect:
  - {measure: regular_vms_created, at_most: 0}
  - {measure: wait_p95, at_most: 176s}  # 1.1 times (two failures and one boot)
  - {measure: jobs_done, at_least: 200}
  - {measure: vms, at_most: 0}
  - {measure: leftovers, at_most: 0}
