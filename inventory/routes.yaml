# Hosts that are not reached by SSH from this machine:  fleet run active -i inventory/routes.yaml
hosts:
  trainer-0:
    via: kubectl
    namespace: ml
    container: main                       # default: the pod's default container
    options: [--context=eu-west]          # kubectl's own flags
  notebook:
    via: docker
    reboot: {local: docker restart "$FLEET_ADDRESS"}
  "a100-[001-008]":
    via: slurm
    options: [--partition=gpu, --gpus=8]  # srun's own flags
  sandbox:
    via: command                          # any program that carries standard input to a shell
    command: [lxc, exec, "{host}", --]
  "rack7-[01-40]": {from: site-b}         # SSH from that Ray node, with its keys; needs --ray-address
