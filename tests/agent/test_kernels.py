"""Every kernel compiles for every supported architecture. This needs NVRTC, but no GPU."""

import re

import pytest

from fleet.agent import sources
from tests.rig.nvrtc import compile_cubin, disassemble

KERNELS = sorted(name for name in sources.files() if name.endswith(".cu"))
TURING_TO_BLACKWELL = (75, 80, 86, 89, 90, 100, 120)


@pytest.mark.parametrize("nvrtc", [12, 13])
@pytest.mark.parametrize("file", KERNELS)
def test_kernel_compiles(file, nvrtc):
    source = sources.read(file)
    names = re.findall(r"__global__ void (\w+)", source)
    assert names
    for architecture in TURING_TO_BLACKWELL:
        cubin = compile_cubin(source, architecture, nvrtc)
        assert all(f".text.{name}".encode() in cubin for name in names)


def test_every_thread_runs_the_chain_before_the_ticket_is_taken():
    code = disassemble(compile_cubin(sources.read("kernels/race.cu"), 90)).partition(".text.race:")[2]
    assert code.rindex("FFMA") < code.index("EXIT") < code.index("ATOMG")
