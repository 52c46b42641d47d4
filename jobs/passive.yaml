name: passive
description: Does the output of torch.index_add_ identify the die, and does that survive moved allocations?
steps:
  # Fresh processes whose buffers land where the last one's did, as in the published study.
  - {probe: passive, replicates: 3, options: {move_allocations: false}}
  - {probe: passive, replicates: 3, options: {epochs: 1}}
