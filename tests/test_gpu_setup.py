"""What zarrfs makes of a machine's driver and nvCOMP. Both are stubs, so no GPU is needed."""

import shutil
import subprocess
import time

import pytest
import zarr

DRIVER = """
#include <stdio.h>
#include <stdlib.h>
static int setting(const char *name) { return atoi(getenv(name)); }
int cuDriverGetVersion(int *v) { *v = setting("STUB_DRIVER"); return 0; }
int cuDeviceGetCount(int *n) { *n = 1; return 0; }
int cuDeviceGetAttribute(int *v, int a) { *v = a == 20 ? setting("STUB_MODE") : 0; return 0; }
int cuDevicePrimaryCtxRetain() { return fclose(fopen(getenv("STUB_CONTEXT"), "w")); }
int cuModuleLoadData() { return 1; }
int cuGetErrorName(int code, char **name) { *name = "STUB"; return 0; }
int nvcompGetProperties(int *p) { p[0] = setting("STUB_NVCOMP"); p[1] = 13000; return 0; }
"""
OTHER_CALLS = """Init DeviceGet DeviceGetName DeviceGetUuid_v2 DeviceTotalMem_v2 CtxSetCurrent
    DevicePrimaryCtxSetFlags_v2 ModuleGetFunction MemAlloc_v2 MemFree_v2 MemHostRegister_v2
    MemGetAddressRange_v2 MemHostGetDevicePointer_v2 IpcOpenMemHandle_v2 IpcCloseMemHandle
    StreamCreate StreamSynchronize MemcpyHtoDAsync_v2 MemcpyDtoHAsync_v2 LaunchKernel"""
DO_NOTHING = [
    *(f"cu{name}" for name in OTHER_CALLS.split()),
    *(
        f"nvcompBatched{codec}{way}{call}"
        for codec in ("Zstd", "LZ4", "Deflate")
        for way in ("Compress", "Decompress")
        for call in ("GetRequiredAlignments", "GetTempSizeAsync", "Async", "GetMaxOutputChunkSize")
    ),
]


@pytest.fixture
def machine(tmp_path):
    """The environment of a machine that has a CUDA 13 driver, and nvCOMP 5.1 in ZARRFS_NVCOMP."""
    source = DRIVER + "".join(f"int {name}() {{ return 0; }}\n" for name in DO_NOTHING)
    for library in "driver/libcuda.so.1", "nvcomp/libnvcomp.so.5":
        (tmp_path / library).parent.mkdir()
        build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / library]
        subprocess.run(build, input=source, text=True, check=True)
    paths = {"LD_LIBRARY_PATH": "driver", "ZARRFS_NVCOMP": "nvcomp", "STUB_CONTEXT": "context"}
    settings = {"STUB_DRIVER": "13000", "STUB_MODE": "0", "STUB_NVCOMP": "5100"}
    return settings | {name: str(tmp_path / path) for name, path in paths.items()}


def about_nvcomp(report):
    line = next(line for line in report.splitlines() if line.startswith("nvCOMP"))
    return line.split(None, 2)[1:]


@pytest.mark.parametrize(
    ("settings", "verdict", "cause", "build"),
    [
        ({}, "ok", "version 5.1 for CUDA 13", None),
        ({"STUB_NVCOMP": "5000"}, "ok", "zstd stays on the CPU", "cu13"),
        ({"STUB_NVCOMP": "6000"}, "missing", "is nvCOMP 6.0", "cu13"),
        ({"STUB_DRIVER": "12040"}, "missing", "the driver is for CUDA 12", "cu12"),
    ],
)
def test_doctor_judges_the_release(machine, cli, tmp_path, settings, verdict, cause, build):
    got, detail = about_nvcomp(cli("doctor", env=machine | settings).stdout)
    assert got == verdict
    assert detail.startswith(f"{tmp_path}/nvcomp/libnvcomp.so.5") and cause in detail
    if build:
        assert f"pip install 'nvidia-libnvcomp-{build}>=5.1,<6'" in detail
        assert "conda install -c conda-forge 'libnvcomp>=5.1,<6'" in detail


def test_doctor_says_that_it_finds_only_6(machine, cli, tmp_path):
    six = (tmp_path / "nvcomp/libnvcomp.so.5").rename(tmp_path / "nvcomp/libnvcomp.so.6")
    verdict, detail = about_nvcomp(cli("doctor", env=machine).stdout)
    assert verdict == "missing" and f"found only {six}" in detail and "<6'" in detail


def test_the_wheel_beside_the_command_needs_no_setting(machine, zarrfs_bin, tmp_path):
    wheel = tmp_path / "env/lib/python3.13/site-packages/nvidia/libnvcomp/lib64"
    shutil.copytree(machine.pop("ZARRFS_NVCOMP"), wheel)
    (tmp_path / "env/bin").mkdir()
    (tmp_path / "link").symlink_to(shutil.copy(zarrfs_bin, tmp_path / "env/bin/zarrfs"))  # as pipx
    report = subprocess.check_output([tmp_path / "link", "doctor"], env=machine, text=True)
    verdict, detail = about_nvcomp(report)
    assert verdict == "ok" and detail.startswith(f"{wheel}/libnvcomp.so.5")


def test_an_exclusive_gpu_is_taken_only_on_request(machine, mount, cli, tmp_path):
    zarr.create_group(tmp_path / "s")
    machine["STUB_MODE"] = "3"
    mounted = mount(tmp_path / "s", "--device", "auto", env=machine)
    while (gpu := mounted.status()["gpu"])["state"] == "starting":
        time.sleep(0.02)
    assert "exclusive-process" in gpu["reason"]
    assert "--device gpu" in cli("doctor", env=machine).stdout
    assert not (tmp_path / "context").exists()
    with pytest.raises(AssertionError, match="cuModuleLoadData"):  # as far as the stub goes
        mount(tmp_path / "s", "--device", "gpu", env=machine)
    assert (tmp_path / "context").exists()
