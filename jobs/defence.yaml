name: defence
description: Does deterministic mode remove the passive leak, at what cost, and is the active probe unaffected?
steps:
  - {probe: defence, replicates: 2}
