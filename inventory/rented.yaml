# Rented pods, restarted through the provider:  fleet run reboot -i inventory/rented.yaml
defaults:
  user: root
  identity_file: ~/.ssh/id_ed25519

hosts:
  # Results are stored under the name, so keep it when the address changes.
  pod-a:
    address: 203.0.113.7
    port: 22104
    groups: [a40]
    python: /opt/conda/bin/python         # default: the first Python found that will do
    reboot:
      local: inventory/providers/runpod restart abc123    # runs on this machine
      resolve: inventory/providers/runpod address abc123  # prints the new user@host:port
      accept_new_key: true                                # a restart makes a new host key
  # Only an address. With no `reboot`, this pod is never restarted.
  pod-b: 203.0.113.7:22105
