"""Stands in for NVML and the CUDA driver, at the point where ctypes would load them."""

import ctypes
import time

import machine

NOT_SUPPORTED, INSUFFICIENT_SIZE, GPU_IS_LOST = 3, 7, 15


def give(target, value):
    if isinstance(value, str):
        target.value = value.encode()
    else:
        target.contents.value = value
    return 0


class Nvml:
    def __init__(self):
        self.machine = machine.described()
        boards = self.machine["gpus"]
        self.devices = [*boards, *(part for gpu in boards for part in machine.slices_of(gpu))]
        self.readings = 0

    def nvmlInit_v2(self):
        return self.machine.get("nvml_init_error", 0)

    def nvmlSystemGetDriverVersion(self, out, size):
        return give(out, self.machine.get("driver", "580.0"))

    def nvmlSystemGetCudaDriverVersion(self, out):
        return give(out, self.machine.get("cuda", 13000))

    def nvmlDeviceGetCount_v2(self, out):
        return give(out, len(self.machine["gpus"]))

    def nvmlDeviceGetHandleByIndex_v2(self, index, out):
        if self.devices[index].get("lost") == "hangs":
            time.sleep(600)
        return GPU_IS_LOST if self.devices[index].get("lost") else give(out, index + 1)

    def nvmlDeviceGetHandleByUUID(self, uuid, out):
        return give(out, [gpu["uuid"] for gpu in self.devices].index(uuid.decode()) + 1)

    def __getattr__(self, name):
        def call(handle, *arguments):
            if not handle.value:
                return GPU_IS_LOST
            gpu = self.devices[handle.value - 1]
            if name in gpu.get("unreadable", []):
                return NOT_SUPPORTED
            return self.answer(name.removeprefix("nvmlDeviceGet"), gpu, handle.value, arguments)

        return call

    def answer(self, field, gpu, number, arguments):
        texts = {"UUID": gpu["uuid"], "Name": gpu["model"], "VbiosVersion": "96.00"}
        texts["Serial"] = gpu.get("serial", f"16500{gpu['die']}")
        if field in texts:
            return give(arguments[0], texts[field])
        if field == "PciInfo_v3":
            arguments[0].contents.bus_id = b"00000000:%02X:00.0" % number
            return 0
        if field == "UtilizationRates":
            arguments[0].contents.gpu = 100 * bool(gpu.get("busy"))
            return 0
        if field == "ComputeRunningProcesses_v3":
            # Work in another container shows only as utilisation.
            give(arguments[0], 2 * (gpu.get("busy") is True))
            return INSUFFICIENT_SIZE * (gpu.get("busy") is True)
        if field == "MigDeviceHandleByIndex":
            return self.nvmlDeviceGetHandleByUUID(gpu["slices"][arguments[0]].encode(), arguments[1])
        self.readings += field == "Temperature"
        numbers = {
            "MaxMigDeviceCount": len(gpu.get("slices", [])),
            "Temperature": gpu.get("temperature", 35) + self.readings * gpu.get("heating", 0),
            "ClockInfo": 1980,
            "MaxClockInfo": 1980,
            "PowerUsage": 120_000,
            "CurrentClocksThrottleReasons": 0x40 * gpu.get("throttled", False),
        }
        return give(arguments[-1], numbers[field])


class Cuda:
    def cuInit(self, flags):
        return machine.described().get("cuda_init_error", 0 if machine.visible() else 100)

    def cuDeviceGetCount(self, out):
        return give(out, len(machine.visible()))

    def cuDeviceGet(self, out, ordinal):
        return give(out, ordinal)

    def cuDeviceGetUuid_v2(self, out, device):
        out.raw = bytes.fromhex(machine.visible()[device]["uuid"][4:].replace("-", ""))
        return 0

    def cuDeviceGetAttribute(self, out, key, device):
        return give(out, {16: machine.visible()[device]["sm_count"], 75: 9, 76: 0}[key])


class Library(ctypes.CDLL):
    def __new__(cls, name, *arguments, **options):
        fake = {"libnvidia-ml.so.1": Nvml, "libcuda.so.1": Cuda}.get(name)
        return fake() if fake else super().__new__(cls)


ctypes.CDLL = Library
