name: boundary
description: Are ordinary workloads bit-identical across dies? Do clock and power under load differ?
steps:
  - {probe: boundary, options: {load_seconds: 0}}
  - {probe: boundary}
