# Each host's configuration and its hash. Needs no GPU, and nothing on the node but Python.
name: config
steps:
  - {probe: config}
