#!/usr/bin/env python3
"""Installs the last commit outside the checkout, as a user would, and follows the manual with it.

It installs from a package and from a git URL, and builds a new crate on the package. Each is a debug build.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]


def run(folder: Path, *command: str | Path) -> str:
    return subprocess.check_output(command, cwd=folder, text=True)


def blocks(page: Path, fence: str) -> list[tuple[str, str]]:
    """The blocks of code whose first line matches, each with the last word of that line."""
    found = re.findall(rf"^```({fence})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    if not found:
        sys.exit(f"{page} has no block like {fence}")
    return [(re.split("[ =]", line)[-1], text) for line, text in found]


def follow_quickstart(page: Path, folder: Path) -> None:
    for name, text in blocks(page, r"\w+ file=\S+"):
        (folder / name).write_text(text)
    for _, text in blocks(page, "console"):
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            line, _, shown = step.partition("\n")
            if (printed := run(folder, "sh", "-c", f"PATH=$PWD/bin:$PATH; {line}")) != shown:
                sys.exit(f"{line} printed:\n{printed}")


def watch_demo(folder: Path) -> None:
    command = ["bin/weir", "demo", "--changelog", "--format", "json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as demo:
        assert demo.stdout
        first = demo.stdout.readline()
        demo.terminate()
    if "revenue" not in first:
        sys.exit(f"the demo printed: {first}")


def check_command(folder: Path, unpacked: Path, *source: str | Path) -> None:
    folder.mkdir()
    run(folder, "cargo", "install", "--debug", "--locked", "--root", folder, *source)
    follow_quickstart(unpacked / "docs" / "getting-started.md", folder)
    watch_demo(folder)
    print(f"{folder.name}: the quickstart and the demo run", flush=True)


def check_library(crate: Path, unpacked: Path) -> None:
    page = unpacked / "docs" / "rust-api.md"
    run(crate.parent, "cargo", "new", "--vcs", "none", crate.name)
    manifest = crate / "Cargo.toml"
    manifest.write_text(manifest.read_text().replace("[dependencies]\n", blocks(page, "toml")[0][1]))
    (crate / "src" / "main.rs").write_text(blocks(page, "rust")[0][1])

    resolved = json.loads(run(crate, "cargo", "metadata", "--format-version=1", "--filter-platform=host-tuple"))
    ours = [int(part) for part in PACKAGE["rust-version"].split(".")]
    for package in resolved["packages"]:
        if [int(part) for part in (package["rust_version"] or "1").split(".")][:2] > ours:
            sys.exit(f"without the lock file, {package['name']} needs Rust {package['rust_version']}")
    print(f"without the lock file, all {len(resolved['packages'])} crates fit Rust {PACKAGE['rust-version']}")

    # With the same versions and profile, the dependencies are not built again.
    shutil.copy(unpacked / "Cargo.lock", crate)
    if '("be", 2)' not in (printed := run(crate, "cargo", "run", "--config", "profile.dev.debug=false")):
        sys.exit(f"the new crate printed:\n{printed}")
    print("a new crate runs its job")


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        work, name = Path(temporary), f"weir-{PACKAGE['version']}"
        target = Path(os.environ.setdefault("CARGO_TARGET_DIR", str(work / "target")))
        run(work, "git", "clone", "--quiet", ROOT, "clone")
        run(work / "clone", "cargo", "package", "--locked", "--no-verify")
        run(work, "tar", "--extract", "--touch", "--file", target / "package" / f"{name}.crate")
        unpacked = (work / name).rename(work / "weir")
        check_command(work / "from-package", unpacked, "--path", unpacked)
        check_command(work / "from-git", unpacked, "--git", (work / "clone").as_uri())
        check_library(work / "job", unpacked)


if __name__ == "__main__":
    main()
