"""The shipped kernels are those of their sources and of their protocols. This needs NVRTC, but no GPU."""

import hashlib
import zlib

import pytest

from fleet.agent import images, protocols, sources
from fleet.agent.failure import Failure
from scripts import build_kernels
from tests.rig.nvrtc import disassemble


@pytest.mark.slow
@pytest.mark.parametrize("name", build_kernels.shipped())
def test_a_shipped_kernel_is_what_its_source_compiles_to(name):
    is_current = zlib.decompress(sources.compiled(name)) == build_kernels.build(name)
    assert is_current, "Run scripts/build_kernels.py."


def test_every_shipped_kernel_has_a_source():
    assert sorted(path.stem for path in build_kernels.KERNELS.glob("*.bin")) == build_kernels.shipped()


@pytest.mark.parametrize("protocol", protocols.CHOICES["both"], ids=lambda protocol: protocol.name)
def test_a_protocol_has_the_kernels_and_settings_that_it_was_pinned_with(protocol):
    digest = hashlib.sha256(repr((protocol.name, protocol.parts, protocol.warms_up)).encode())
    for part in protocol.parts:
        digest.update(b"".join(images.by_target(part.file).values()))
    assert digest.hexdigest()[:16] == protocol.digest, "Enrolled dies may no longer match: see `Protocol`."


@pytest.mark.parametrize(
    ("major", "minor", "target"),
    [
        (6, 1, "sm_60"),
        (8, 6, "sm_86"),
        (8, 7, "sm_86"),
        (10, 3, "sm_100"),
        (12, 1, "sm_120"),
        (13, 0, "compute_90"),
    ],
)
def test_a_gpu_gets_machine_code_of_its_own_family_or_else_ptx(major, minor, target):
    assert images.target_for("laps", major, minor) == target


def test_a_gpu_older_than_pascal_is_refused():
    with pytest.raises(Failure, match="gpu-too-old"):
        images.target_for("laps", 5, 2)


@pytest.mark.slow
def test_every_thread_runs_the_chain_before_the_ticket_is_taken():
    code = disassemble(images.by_target("race")["sm_90"]).partition(".text.race:")[2].partition("//---")[0]
    assert code.rindex("FFMA") < code.index("EXIT") < code.index("ATOMG")
