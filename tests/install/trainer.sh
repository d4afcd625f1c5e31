#!/usr/bin/env bash
# Installs the runtime, then builds and trains a separate project against it.
set -euo pipefail
project=$(cd "$(dirname "$0")" && pwd)/trainer
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

cmake --install "$1" --prefix installed --component runtime
mv installed moved
moved/bin/schedc-train 1f1b -p 2 -m 2 --model mlp --steps 1 --check-gradients

cmake -S "$project" -B build -G Ninja -DCMAKE_PREFIX_PATH="$scratch/moved"
cmake --build build
RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=1 build/trainer | grep -E 'step 100: loss 0\.0[0-4]'

if cmake -S "$project" -B other -DCMAKE_PREFIX_PATH="$scratch/moved" -DTORCH_ROOT="$scratch" >log 2>&1; then
  exit 1
fi
grep 'schedc was built for torch' log
