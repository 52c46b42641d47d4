"""SSH as the user's own `ssh` would do it: the same configuration, keys, known hosts and jump hosts."""
