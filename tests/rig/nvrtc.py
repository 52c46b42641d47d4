"""NVIDIA's compiler and disassembler, from their wheels. Neither needs a GPU."""

import ctypes
import functools
import subprocess
import sysconfig
import tempfile
from pathlib import Path

WHEELS = Path(sysconfig.get_path("purelib")) / "nvidia"


@functools.cache
def _library(major):
    (path,) = WHEELS.glob(f"*/lib/libnvrtc.so.{major}")
    ctypes.CDLL(next(path.parent.glob("libnvrtc-builtins.so.*")))
    return ctypes.CDLL(path)


def compile_cubin(source, architecture, major=13):
    nvrtc, program, size = _library(major), ctypes.c_void_p(), ctypes.c_size_t()

    def fetch(what):
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.raw

    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"-arch=sm_%d" % architecture))
    assert status == 0, fetch("ProgramLog").decode()
    return fetch("CUBIN")


def disassemble(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([WHEELS / "cu13/bin/nvdisasm", "-c", file.name], text=True)
