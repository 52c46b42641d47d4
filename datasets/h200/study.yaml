name: study
steps:
  - {probe: block-id}
  - {probe: forgery, options: {launches: 256, wide_settings: 64, wide_launches: 64}}
  - {probe: forgery, options: {launches: 256, wide_settings: 0}}
  - {probe: passive, replicates: 3, options: {move_allocations: false, control_repeats: 1000}}
  - {probe: passive, replicates: 3, options: {epochs: 1, control_repeats: 0}}
  - {probe: defence, replicates: 2, options: {timed_repeats: 10, launches: 256}}
  - {probe: boundary, options: {repeats: 50, tf32_repeats: 50, load_seconds: 0}}
  - {probe: boundary, options: {repeats: 50, tf32_repeats: 50, load_seconds: 6}}
