name: block-id
description: Does a block's ID stay what it was? Unpatched unless the `patch` option is set.
steps:
  - {probe: block-id, replicates: 3}
