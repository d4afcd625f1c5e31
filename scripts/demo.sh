#!/usr/bin/env bash
# Proves, costs and draws a schedule, then trains a small transformer with it on the project's docs.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${BUILD:-build}
export PATH=$build/bin:$PATH

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

mkdir -p "$build/demo"
cat README.md docs/*.md >"$build/demo/docs.txt"
show cat dsl/library/zbv.sched
show schedc check zbv -p 2 -m 4 --memory-limit 4
show schedc sim zbv -p 2 -m 4
show schedc draw zbv -p 2 -m 4
show schedc draw zbv -p 2 -m 4 -o "$build/demo/zbv.svg"
show schedc-train zbv -p 2 -m 4 --text "$build/demo/docs.txt" --steps 40 --check-gradients
