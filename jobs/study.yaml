name: study
description: Every experiment that neither restarts a host nor patches a kernel.
steps:
  - {job: config}
  - {job: active}
  - {job: block-id}
  - {job: forgery}
  - {job: passive}
  - {job: defence}
  # These two heat the GPU, so they come last.
  - {job: boundary}
  - {job: stressed}
