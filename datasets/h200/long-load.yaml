name: long-load
steps:
  - {probe: stressed, options: {protocol: both, load_seconds: 60}}
  - {probe: active, replicates: 2, options: {protocol: both}}
