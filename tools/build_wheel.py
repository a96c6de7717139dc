"""Usage: build_wheel.py FOLDER. Writes an sdist and a wheel that needs only the libraries of manylinux."""

import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import files
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Their code is compiled into Strop's own files, where auditwheel cannot see it. Boost asks for no notice.
HEADER_PACKAGES = ["libcli11-dev", "libprotozero-dev", "nlohmann-json3-dev"]


def run_module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True, stdout=subprocess.DEVNULL)


def only(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


def package_of(bundled: Path) -> str:
    """The Debian package that a library came from. auditwheel has put a hash into its name."""
    name = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", bundled.name)
    return subprocess.check_output(["dpkg-query", "--search", f"*/lib/*/{name}"], text=True).split(":")[0]


def add_licences(wheel: Path) -> None:
    """Copies Debian's notice for each bundled library, and the licences that those notices refer to."""
    folder = only(wheel, "*.dist-info") / "licenses/bundled"
    folder.mkdir(parents=True)
    for package in {*map(package_of, (wheel / "strop.libs").iterdir()), *HEADER_PACKAGES}:
        notice = Path("/usr/share/doc", package, "copyright").read_text()
        (folder / package).write_text(notice)
        for licence in set(re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice)):
            shutil.copy(licence, folder)
    nanobind = {path.name: path for path in files("nanobind") or []}
    (folder / "nanobind").write_text(nanobind["LICENSE"].read_text())
    # The hash map inside nanobind has its licence only in its header.
    (folder / "robin-map").write_text(nanobind["robin_map.h"].read_text().partition("#ifndef")[0])


def main(destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    run_module("build", "--no-isolation", "--sdist", "--outdir", destination, ROOT)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        run_module("build", "--no-isolation", "--wheel", "--outdir", work / "plain", ROOT)
        run_module("auditwheel", "repair", "--wheel-dir", work / "repaired", only(work, "plain/*.whl"))
        run_module("wheel", "unpack", "--dest", work / "unpacked", only(work, "repaired/*.whl"))
        add_licences(only(work, "unpacked/*"))
        run_module("wheel", "pack", "--dest-dir", destination, only(work, "unpacked/*"))
    for path in sorted(destination.glob("strop-*")):
        print(f"{path}: {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
