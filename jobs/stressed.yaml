# The fingerprint before and straight after 60 s of full load, which stops early at 85 C.
name: stressed
steps:
  - {probe: active, replicates: 3}
  - {probe: stressed}
