name: visit
steps:
  - {probe: active, replicates: 1}
  - {probe: active, replicates: 5, options: {channels: verdict}}
  - {probe: stressed, options: {load_seconds: 3}}
  - {probe: active, replicates: 2, options: {channels: verdict}}
  - {probe: config}
