# yaml-language-server: $schema=../docs/fleet.schema.json
# Every key is described in docs/configuration.md. Check a file with `fleetkeeper config check fleet.yaml`.
version: 1
pools:
  # Fleetkeeper's own batch jobs, on VMs that it creates in the group and network that `azd up` made.
  batch:
    mode: observe               # then manage
    machines:                   # Fleetkeeper picks the cheapest size that fits the quotas
      cpus: 4
      spot: prefer
    demand: {type: jobs}
    max_nodes: 500
    idle_timeout: 2m

  # CI workers on your own scale sets: spot first, regular VMs when spot is out, and warm spares in office hours.
  linux:
    mode: observe               # then grow, then manage
    scale_sets:                 # in order of preference
      - /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/ci/providers/Microsoft.Compute/virtualMachineScaleSets/linux-spot
      - id: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/ci/providers/Microsoft.Compute/virtualMachineScaleSets/linux-regular
        max_nodes: 50
        hourly_price: 0.19
    demand: {type: push}
    busy: check-in
    max_nodes: 200
    max_unavailable: 10%
    schedules:
      - days: [mon, tue, wed, thu, fri]
        start: "08:00"
        end: "18:00"
        time_zone: Europe/Berlin
        spare_nodes: 5

  # Something else sizes this set; Fleetkeeper only keeps it on the current model.
  fuzz:
    mode: observe
    scale_sets:
      - /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/fuzz/providers/Microsoft.Compute/virtualMachineScaleSets/fuzz
    demand: {type: external}
    busy: never
