"""Usage: build_wheel.py FOLDER. Writes an sdist and a wheel that needs only the libraries of manylinux."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import files
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Their code is compiled into Strop's own files, where auditwheel cannot see it.
HEADER_PACKAGES = ["libboost-dev", "libcli11-dev", "libprotozero-dev", "nlohmann-json3-dev"]


def run_module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True, stdout=subprocess.DEVNULL)


def only(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


def copyright_file(package: str) -> Path:
    """Boost's package only points to that of one version, which has the notices."""
    if package == "libboost-dev":
        package = subprocess.check_output(["dpkg-query", "-W", "-f=${Depends}", package], text=True).split()[0]
    return Path("/usr/share/doc", package, "copyright")


def add_licences(metadata: Path) -> None:
    """Copies Debian's notice for each bundled library, and the licences that those notices refer to."""
    bundled = json.loads((metadata / "sboms/auditwheel.cdx.json").read_text())["components"]
    folder = metadata / "licenses/bundled"
    folder.mkdir(parents=True)
    for package in {part["name"] for part in bundled if part["purl"].startswith("pkg:deb/")} | set(HEADER_PACKAGES):
        notice = copyright_file(package).read_text()
        (folder / package).write_text(notice)
        for licence in set(re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice)):
            shutil.copy(licence, folder)
    for path in files("nanobind") or []:
        if path.name == "LICENSE":
            shutil.copy(path.locate(), folder / ("robin-map" if "robin_map" in path.parts else "nanobind"))


def main(destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    run_module("build", "--no-isolation", "--sdist", "--outdir", destination, ROOT)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        run_module("build", "--no-isolation", "--wheel", "--outdir", work / "plain", ROOT)
        run_module("auditwheel", "repair", "--wheel-dir", work / "repaired", only(work, "plain/*.whl"))
        run_module("wheel", "unpack", "--dest", work / "unpacked", only(work, "repaired/*.whl"))
        add_licences(only(work, "unpacked/*/*.dist-info"))
        run_module("wheel", "pack", "--dest-dir", destination, only(work, "unpacked/*"))
    for path in sorted(destination.glob("strop-*")):
        print(f"{path}: {path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
