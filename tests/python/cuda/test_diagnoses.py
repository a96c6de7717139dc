"""What `strop doctor` says of CUDA, and that asking for a GPU where it cannot run says the same."""

import json

import gpu
import numpy as np
import onnx
import pytest
from support import one_node, run_program

pytestmark = pytest.mark.skipif(gpu.IS_REAL, reason="the faults are staged with the emulator")

STUB = gpu.TOOLKIT / "stubs" / "libcuda.so"


@pytest.fixture
def model(tmp_path):
    onnx.save(one_node("Neg", [np.float32([1, 2])])[0], tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a driver and NVRTC, or either, all that can be found."""

    def only(driver=gpu.EMULATOR, nvrtc=True):
        folder = tmp_path / "libraries"
        folder.mkdir()
        if driver is not None:
            (folder / "libcuda.so.1").symlink_to(driver)
        for library in gpu.TOOLKIT.glob("libnvrtc*") if nvrtc else []:
            (folder / library.name).symlink_to(library)
        monkeypatch.setenv("STROP_CUDA_LIBRARIES", str(folder))

    monkeypatch.setenv("STROP_PYTHON", "/bin/false")  # The other engines are not looked for.
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return only


def survey():
    report = json.loads(run_program("doctor", "--json", "-").stdout)
    return report["cuda"]["works"], {part["name"]: part for part in report["cuda"]["parts"]}


def assert_diagnosed(model, name, fault, remedy):
    works, parts = survey()
    part = parts[name]
    assert not works
    assert not part["found"]
    assert fault in part["detail"]
    assert part["remedy"] is None if remedy is None else remedy in part["remedy"]
    mending = "" if remedy is None else f". To mend it: {part['remedy']}"
    error = run_program("run", model, "--device", "cuda", status=2).stderr
    assert error == f"strop: error: CUDA is not available: {part['detail']}{mending}\n"
    return parts


def test_it_runs_a_kernel_on_each_gpu_without_the_optional_libraries(install, monkeypatch):
    install()
    monkeypatch.setenv("EMULATOR_DEVICES", "2")
    works, parts = survey()
    assert works
    assert parts["driver"]["detail"].startswith("serves CUDA 1")
    assert str(gpu.EMULATOR.resolve()) in parts["driver"]["detail"]
    assert "libnvrtc.so" in parts["NVRTC"]["detail"]
    for device in ("cuda:0", "cuda:1"):
        assert parts[device]["detail"].startswith("emulated GPU, compute capability 9.0")
        assert parts[f"a kernel on {device}"]["detail"].startswith("right")
    for library in ("cuBLASLt", "cuDNN"):
        assert not parts[library]["found"]
        assert parts[library]["remedy"].startswith("pip install")


def test_the_text_says_that_it_works_and_what_it_does_not_need(install):
    install()
    text = run_program("doctor").stdout
    assert "CUDA: it works" in text
    assert "Strop does not use the CUDA runtime library" in text


def test_no_driver(install, model):
    install(driver=None)
    parts = assert_diagnosed(model, "driver", "NVIDIA's driver is missing", "install NVIDIA's driver")
    assert parts["NVRTC"]["found"]


def test_the_toolkits_stub(install, model):
    if not STUB.exists():
        pytest.skip("the toolkit has no stub")
    install(driver=STUB)
    assert_diagnosed(model, "driver", "is a stub", "LD_LIBRARY_PATH")


@pytest.mark.parametrize(
    ("settings", "name", "fault", "remedy"),
    [
        ({"EMULATOR_DRIVER": "11080"}, "driver", "serves CUDA 11.8, but Strop needs 12.0", "525 or newer"),
        ({"EMULATOR_DEVICES": "0"}, "driver", "finds no GPU", "nvidia-smi"),
        ({"EMULATOR_DEVICES": "0", "CUDA_VISIBLE_DEVICES": ""}, "driver", "finds no GPU", "unset CUDA_VISIBLE_DEVICES"),
        ({"EMULATOR_START": "803"}, "driver", "does not match the driver in the kernel", "reboot"),
        ({"EMULATOR_START": "999"}, "driver", "does not start", "nvidia-smi"),
        ({"EMULATOR_CAPABILITY": "70"}, "cuda:0", "compute capability 7.0, but Strop needs 7.5", None),
    ],
)
def test_a_driver_or_a_chip_that_will_not_do(install, model, monkeypatch, settings, name, fault, remedy):
    install()
    for setting in settings.items():
        monkeypatch.setenv(*setting)
    assert_diagnosed(model, name, fault, remedy)


def test_no_nvrtc(install, model):
    install(nvrtc=False)
    assert assert_diagnosed(model, "NVRTC", "NVRTC is missing", "pip install nvidia-cuda-nvrtc")["cuda:0"]["found"]


def test_an_nvrtc_that_is_too_new_for_the_driver(install, model, monkeypatch):
    if not (gpu.TOOLKIT / "libnvrtc.so.13").exists():
        pytest.skip("the toolkit is not CUDA 13")
    install()
    monkeypatch.setenv("EMULATOR_DRIVER", "12040")
    assert_diagnosed(model, "NVRTC", "for CUDA 13, but the driver serves only 12.4", "nvidia-cuda-nvrtc-cu12")


@pytest.mark.parametrize(
    ("device", "error"), [("cuda:3", "there is no cuda:3, since the driver finds 1 GPU"), ("cuda:x", "is malformed")]
)
def test_a_gpu_that_is_not_there(model, device, error):
    assert error in run_program("run", model, "--device", device, status=2).stderr


def test_inspect_needs_none_of_it(install, model):
    install(driver=None, nvrtc=False)
    assert "run on cuda" in run_program("inspect", model, "--device", "cuda").stdout
