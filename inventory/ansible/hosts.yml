# The hosts of hosts.ini, in Ansible's YAML syntax.
gpu:
  vars:
    ansible_user: ops
  children:
    h100:
      hosts:
        node[01:04].example.com:
    a40:
      hosts:
        pod-a: {ansible_host: 203.0.113.7, ansible_port: 22104, ansible_user: root}
