"""NVIDIA's disassembler, from its wheel. It needs no GPU."""

import subprocess
import tempfile

from scripts.build_kernels import WHEELS


def disassemble(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([WHEELS / "cu13/bin/nvdisasm", "-c", file.name], text=True)
