"""A private temporary folder that goes when the controller does, even by `kill -9`."""

import subprocess
import tempfile

# Reads process groups until its input ends, which it does however the controller ends.
SCRIPT = """
while read -r group; do groups="$groups -$group"; done
[ -z "$groups" ] || kill -s KILL -- $groups
eval "$1"
rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }
"""


class Janitor:
    """A shell that outlives the controller just long enough to end its wards and delete `folder`.

    `farewell` is a shell command to run before that, with the folder as $0.
    """

    def __init__(self, prefix: str, parent: str | None = None, farewell: str = "") -> None:
        self.folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
        self._wards: list[subprocess.Popen] = []
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", SCRIPT, self.folder, farewell],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def watch(self, leader: subprocess.Popen) -> None:
        """Take charge of the process group that `leader` began."""
        self._wards.append(leader)
        assert self._shell.stdin
        self._shell.stdin.write(b"%d\n" % leader.pid)

    def close(self) -> None:
        assert self._shell.stdin
        self._shell.stdin.close()
        for process in (self._shell, *self._wards):
            process.wait()
