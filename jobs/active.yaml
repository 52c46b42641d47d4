# The fingerprint of every GPU. Add `--option protocol=published` for the published launch sequence.
name: active
steps:
  - {probe: active, replicates: 4}
