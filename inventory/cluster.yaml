# Racks behind a jump host:  fleet run active -i inventory/cluster.yaml --limit 'h200,!gpu03'
defaults:
  user: ops
  jump: bastion.example.com

# Settings shared by the hosts that join a group. They override `defaults`; a host overrides both.
groups:
  h200:
    reboot: {remote: sudo systemctl reboot}
  lab:
    owned: true                           # our own hardware, neither rented nor shared
    jump: none

hosts:
  "gpu[01-16]":                           # names resolve as they do in ssh
    groups: [h200]
  "bench[1-2]":
    address: "192.0.2.[11-12]"            # bench1 is .11, bench2 is .12
    groups: [h200, lab]
