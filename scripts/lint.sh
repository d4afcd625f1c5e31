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

# A file is checked as it is compiled: alone, or in its batch. One that this build leaves out, such
# as the CUDA back end without CUDA, has no flags to go by.
mapfile -t batches < <(grep -o '"file": ".*/unity_[^"]*' "$build/compile_commands.json" | cut -d'"' -f4)
matching '\.cpp$' | while read -r file; do
  if grep -qF "\"$PWD/$file\"" "$build/compile_commands.json"; then
    echo "$file"
  else
    grep -lF "\"$PWD/$file\"" /dev/null "${batches[@]}" || echo "lint: skipping $file, which is not built" >&2
  fi
done | sort -u | xargs -r -n 1 -P "${JOBS:-$(nproc)}" "clang-tidy-$llvm_version" -p "$build" --quiet --config-file=.clang-tidy \
  --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics
echo "lint: clean"
