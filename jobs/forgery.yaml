name: forgery
description: Can launch settings make one die's fingerprint look like another's?
steps:
  # Add `--option channels=verdict` to sweep only the channels that verdicts use.
  # Two runs of the canonical setting show how well a die matches itself.
  - {probe: forgery, replicates: 2}
