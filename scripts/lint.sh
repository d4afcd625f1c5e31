#!/usr/bin/env bash
# Lints the files named, or the whole project. clang-tidy needs a configured build folder.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
build=${BUILD:-build}

files=("$@")
((${#files[@]})) || mapfile -t files < <(git ls-files --cached --others --exclude-standard)
matching() { printf '%s\n' "${files[@]}" | grep -E "$1" || true; }

matching '\.(cpp|h)$' | xargs -r "clang-format-$llvm_version" --dry-run --Werror

matching '\.pyi?$' | xargs -r "$lint_venv/bin/ruff" format --check --quiet
matching '\.pyi?$' | xargs -r "$lint_venv/bin/ruff" check --quiet
matching '\.pyi?$' | { grep -v '^tests/' || true; } | xargs -r "$lint_venv/bin/mypy"

matching '\.cpp$' | xargs -r "$lint_venv/bin/python" scripts/tidy.py --llvm-version "$tidy_version" \
  --build "$build" --cache "$cache/clang-tidy" --jobs "${JOBS:-$(nproc)}"
echo "lint: clean"
