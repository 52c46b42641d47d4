# A Ray cluster's GPU nodes and this machine:  fleet run active -i inventory/ray.yaml --ray-address auto
hosts:
  trainers: {via: ray}
  workstation: {via: local}
