# Measure, restart, and measure again. Read the result with `fleet report temporal`.
name: reboot
steps:
  - {probe: config}
  - {probe: active, replicates: 3}
  - {reboot: {batch: 2, timeout: 10m}}
  - {probe: config}
  - {probe: active, replicates: 3}
