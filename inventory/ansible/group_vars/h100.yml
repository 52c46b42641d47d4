ansible_python_interpreter: /opt/venv/bin/python
ansible_ssh_common_args: -o ProxyJump=bastion.example.com
# Any of fleet's own settings can be given with the prefix fleet_. Ansible ignores them.
fleet_reboot: {remote: sudo systemctl reboot}
