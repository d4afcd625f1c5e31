"""Runs clang-tidy on C++ files, but not again on what it has found clean.

A verdict is kept under a hash of all that decides it: clang-tidy's version and configuration, the
compile command, and every file that the source includes. The checkout's own folder is left out of
the hash, so that checkouts share their verdicts.
"""

import argparse
import functools
import hashlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY_FLAGS = [
    "--quiet",
    "--config-file=.clang-tidy",
    "--extra-arg=-Wno-unknown-warning-option",
    "--extra-arg=-fno-caret-diagnostics",
]


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@functools.cache
def digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes().replace(bytes(Path.cwd()), b"")).hexdigest()


class Linter:
    def __init__(self, llvm_version: str, build: Path, cache: Path, jobs: int) -> None:
        self._tidy = [f"clang-tidy-{llvm_version}", "-p", str(build), *TIDY_FLAGS]
        self._cache = cache
        self._settings = [
            output_of(self._tidy[0], "--version"),
            *TIDY_FLAGS,
            digest_of(".clang-tidy"),
        ]
        database = build / "compile_commands.json"
        self._commands: dict[str, list[str]] = {}
        for entry in json.loads(database.read_text()):
            self._commands.setdefault(entry["file"], []).append(entry["command"])
        scan = output_of(
            f"clang-scan-deps-{llvm_version}",
            f"-compilation-database={database}",
            "-format=experimental-full",
            "-j",
            str(jobs),
        )
        #: For each translation unit, the files that it is made of.
        self._files: dict[str, set[str]] = {}
        for unit in json.loads(scan)["translation-units"]:
            for command in unit["commands"]:
                self._files.setdefault(command["input-file"], set()).update(command["file-deps"])

    def units_with(self, source: Path) -> set[str]:
        """A file is checked as it is compiled: alone, or in its batch."""
        return {unit for unit, files in self._files.items() if str(source.absolute()) in files}

    def is_clean(self, unit: str) -> bool:
        files = [f"{path} {digest_of(path)}" for path in self._files[unit]]
        lines = [*self._settings, *self._commands[unit], *files]
        key = "\n".join(sorted(line.replace(str(Path.cwd()), "") for line in lines))
        verdict = self._cache / hashlib.sha256(key.encode()).hexdigest()
        if not verdict.exists() and subprocess.run([*self._tidy, unit]).returncode == 0:
            verdict.touch()
        return verdict.exists()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llvm-version", required=True)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", type=Path, nargs="+")
    options = parser.parse_args()

    options.cache.mkdir(parents=True, exist_ok=True)
    linter = Linter(options.llvm_version, options.build, options.cache, options.jobs)
    units: set[str] = set()
    for source in options.sources:
        # A file that this build leaves out, such as the CUDA back end, has no flags to go by.
        if not (found := linter.units_with(source)):
            print(f"lint: skipping {source}, which is not built", file=sys.stderr)
        units |= found
    with ThreadPoolExecutor(options.jobs) as pool:
        verdicts = list(pool.map(linter.is_clean, sorted(units)))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
