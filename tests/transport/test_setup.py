"""`fleet setup`, with real pip and a folder of wheels."""

import json
import shutil
import subprocess
import sysconfig
import zipfile
from pathlib import Path

import psutil
import pytest
from packaging.requirements import Requirement

import fleet as library
from fleet.agent.failure import Failure
from fleet.agent.setup import packages_for
from fleet.planning.probe_files import read_probe
from fleet.transport.connect import open_channel
from fleet.transport.messages import Result
from fleet.transport.session import Session
from tests.rig.agent import request_for
from tests.rig.command import fleet
from tests.rig.gpus import FAKES, fake_gpus
from tests.rig.sshd import Sshd
from tests.transport.steps import bare_python, python_used, site_packages


def wheel(folder, name, version, files, metadata=""):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")


class Box(Sshd):
    """A rented box: a driver, a Python that refuses installs, and no CuPy."""

    def __init__(self, folder):
        super().__init__(folder)
        self.python = bare_python(folder / "system")
        self.wheels = folder / "wheels"
        self.wheels.mkdir()
        cupy = {"cupy.py": (FAKES / "cupy.py").read_text(), "with-numpy.pth": sysconfig.get_path("purelib")}
        for major in (12, 13):
            wheel(self.wheels, f"cupy_cuda{major}x", "14.0.0", cupy)
        for version in ("12.4.1", "12.9.1", "13.0.0", "13.2.0"):
            wheel(self.wheels, "cuda_toolkit", version, {}, "Provides-Extra: nvrtc\nProvides-Extra: cudart\n")
        self.env = fake_gpus(folder, cuda=12060) | {
            "PYTHONPATH": "",
            "PIP_NO_INDEX": 1,
            "PIP_FIND_LINKS": self.wheels,
            "PIP_CONFIG_FILE": "/dev/null",
        }
        self.environment = self.home / ".local/share/fleet-env"
        self.inventory = folder / "hosts.yaml"

    def setup(self, count=1, dry_run=False, **fields):
        hosts = {
            host.name: {"address": host.address, "port": host.port, "python": str(self.python), **fields}
            for host in self.hosts(count)
        }
        self.inventory.write_text(json.dumps({"hosts": hosts}))
        return library.setup(inventory=self.inventory, ssh_config=self.ssh_config, dry_run=dry_run)

    def installed(self):
        found = self.environment.glob("lib/*/site-packages/cu*.dist-info")
        return sorted(path.name.removesuffix(".dist-info") for path in found)


@pytest.fixture
def box(tmp_path):
    with Box(tmp_path) as server:
        yield server


def obstacle(result):
    assert result.status == "failed"
    (problem,) = result.problems
    return f"[{problem.code}] {problem.message} {problem.hint}"


def test_from_a_bare_box_to_a_working_probe(box):
    (plan,) = box.setup(dry_run=True)
    options = ["-i", box.inventory, "--ssh-config", box.ssh_config]
    assert (plan.status, plan.folder, list(box.home.iterdir())) == ("would-install", str(box.environment), [])
    assert "[no-cupy]" in fleet("doctor", *options).stdout

    assert "node0: installed" in fleet("setup", *options).stdout
    assert box.installed() == ["cuda_toolkit-12.4.1", "cupy_cuda12x-14.0.0"]
    assert list(site_packages(box.python).iterdir()) == []
    (box.folder / "mine.py").write_text("import cupy\ndef measure(options, gpu):\n    return [{}]\n")
    request = request_for(read_probe(box.folder / "mine.py"))
    records = list(Session(open_channel(box.host(), box.access), box.host()).run(request))
    assert records[0].python == f"{box.environment}/bin/python"
    assert isinstance(records[-1], Result)
    assert "node0: already ready" in fleet("setup", *options).stdout


def test_a_python_that_refuses_installs_lends_its_pip_and_stays_untouched(box, tmp_path):
    stdlib = tmp_path / "managed/lib" / site_packages(box.python).parent.name
    stdlib.mkdir(parents=True)
    for entry in Path(sysconfig.get_path("stdlib")).iterdir():
        if entry.name not in ("site-packages", "ensurepip", "EXTERNALLY-MANAGED"):
            (stdlib / entry.name).symlink_to(entry)
    (stdlib / "EXTERNALLY-MANAGED").write_text("[externally-managed]\n")
    (tmp_path / "managed/bin").mkdir()
    system = shutil.copy(box.python.resolve(), tmp_path / "managed/bin/python3")
    if subprocess.run([system, "-c", ""]).returncode:
        pytest.skip("this Python cannot be copied")
    assert "neither pip nor ensurepip" in obstacle(box.setup(python=str(system))[0])

    subprocess.run([box.python, "-m", "ensurepip"], check=True, capture_output=True)
    site_packages(box.python).rename(stdlib / "site-packages")
    before = sorted((stdlib / "site-packages").iterdir())
    assert box.setup(python=str(system))[0].status == "installed"
    assert sorted((stdlib / "site-packages").iterdir()) == before


def test_hosts_that_share_a_home_and_a_later_driver_get_one_cupy(box):
    assert {result.status for result in box.setup(count=3)} <= {"installed", "already-ready"}
    fake_gpus(box.folder, cuda=13010)
    next(box.environment.glob("lib/*/site-packages/cupy.py")).write_text("raise ImportError('too old')")
    assert box.setup()[0].status == "installed"
    assert box.installed() == ["cuda_toolkit-13.0.0", "cupy_cuda13x-14.0.0"]


def test_cupy_13_is_handed_the_nvrtc_that_it_would_not_find(box):
    next(box.wheels.glob("cupy_cuda12x*")).unlink()
    needs_nvrtc = "assert 'libnvrtc.so.12' in open('/proc/self/maps').read()\n"
    files = {
        "cupy.py": needs_nvrtc + (FAKES / "cupy.py").read_text(),
        "numpy.pth": sysconfig.get_path("purelib"),
    }
    any_library = next(file.path for file in psutil.Process().memory_maps() if "/libm." in file.path)
    files["nvidia/cuda_nvrtc/lib/libnvrtc.so.12"] = Path(any_library).read_bytes()
    wheel(box.wheels, "cupy_cuda12x", "13.6.0", files)
    assert box.setup()[0].status == "installed"


def test_a_working_cupy_is_never_given_a_second(box):
    box.env["PYTHONPATH"] = fake_gpus(box.folder)["PYTHONPATH"]
    assert box.restart().setup()[0].status == "already-ready"
    assert list(box.home.iterdir()) == []


@pytest.mark.parametrize("fault", ["absent", "broken"])
def test_a_failed_installation_leaves_nothing_to_be_picked_up(box, fault):
    next(box.wheels.glob("cupy_cuda12x*")).unlink()
    if fault == "broken":
        wheel(box.wheels, "cupy_cuda12x", "14.0.0", {"cupy.py": "raise ImportError('libnvrtc is missing')"})
    assert ("cupy-cuda12x" if fault == "absent" else "libnvrtc") in obstacle(box.setup()[0])
    assert [path.name for path in box.environment.parent.iterdir()] == ["fleet-env.lock"]


def test_a_folder_of_the_users_is_never_replaced(box):
    (box.environment / "thesis").mkdir(parents=True)
    assert "not an environment" in obstacle(box.setup()[0])
    assert (box.environment / "thesis").exists()


def test_a_host_without_a_driver_gets_nothing(box):
    fake_gpus(box.folder, nvml_init_error=9)
    assert obstacle(box.setup()[0]).startswith("[no-gpu]")


def test_a_noexec_folder_stops_no_probe_and_is_refused_for_installing(box, tmp_path):
    noexec = tmp_path / "noexec"
    noexec.mkdir()
    mount = f'mount -t tmpfs -o noexec none {noexec} && exec sh -c "$SSH_ORIGINAL_COMMAND"'
    if subprocess.run(["unshare", "-Urm", "sh", "-c", mount], capture_output=True).returncode:
        pytest.skip("no mount namespaces here")
    box.config = f"ForceCommand exec unshare -Urm sh -c '{mount}'"
    box.env["TMPDIR"] = noexec
    assert python_used(box.restart().host(python=str(box.python)), box.access) == str(box.python)
    assert "noexec" in obstacle(box.setup(work_dir=f"{noexec}/new")[0]).replace(str(noexec), "")
    assert box.setup(work_dir="~/elsewhere")[0].checkup.python == f"{box.home}/elsewhere/fleet-env/bin/python"


@pytest.mark.parametrize(
    ("driver", "gpu", "cupy", "newest", "too_new"),
    [
        ("12.0", (8, 6), "cupy-cuda12x", "12.0.1", "12.1.0"),
        ("12.9", (9, 0), "cupy-cuda12x", "12.9.1", "13.0.0"),
        ("13.0", (7, 5), "cupy-cuda13x", "13.0.3", "13.1.0"),
        ("13.0", (7, 0), "cupy-cuda12x", "12.9.1", "13.0.0"),
        ("14.1", (12, 0), "cupy-cuda13x", "13.5.1", "14.0.0"),
    ],
)
def test_the_wheels_fit_the_driver_and_the_gpu(driver, gpu, cupy, newest, too_new):
    chosen, toolkit = map(Requirement, packages_for(driver, gpu, "x86_64"))
    assert (chosen.name, newest in toolkit.specifier, too_new in toolkit.specifier) == (cupy, True, False)


@pytest.mark.parametrize(("driver", "newest"), [("12.0", "<12.4"), ("12.2", "<12.4"), ("12.6", "<12.7")])
def test_arm_has_no_wheels_before_cuda_12_3(driver, newest):
    assert packages_for(driver, (9, 0), "aarch64")[1].endswith(newest)


def test_a_driver_older_than_cuda_12():
    with pytest.raises(Failure, match="525"):
        packages_for("11.8", (8, 0), "x86_64")
