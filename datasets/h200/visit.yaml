name: visit
steps:
  - {probe: active, replicates: 4, options: {protocol: both}}
  - {probe: stressed, options: {protocol: both, load_seconds: 10}}
  - {probe: config}
