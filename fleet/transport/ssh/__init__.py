"""SSH: by paramiko for a plain host, and by the system's `ssh` for all else."""
