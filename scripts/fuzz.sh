#!/usr/bin/env bash
# Fuzzes the readers under ASan and UBSan. Needs Clang and its libFuzzer.
#   scripts/fuzz.sh [SECONDS [language|csv|costs|program]...]
# What it learns stays in build-fuzz/corpus for the next run, and an input that fails in build-fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
build=build-fuzz
seconds=${1:-600}
readers=("${@:2}")
((${#readers[@]})) || readers=(language csv costs program)

CC=clang-$llvm_version CXX=clang++-$llvm_version cmake -S . -B $build -G Ninja --log-level=WARNING \
  -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS=-O1 -DSCHEDC_RUNTIME=OFF -DSCHEDC_TOOLS=OFF \
  -DSCHEDC_FUZZERS=ON -DSCHEDC_SANITIZE=address,undefined >/dev/null
cmake --build $build -j "${JOBS:-$(nproc)}" --target "${readers[@]/#/fuzz-}"

for reader in "${readers[@]}"; do
  corpus=$build/corpus/$reader
  mkdir -p "$corpus"
  case $reader in
    language) cp dsl/library/*.sched tests/samples/*.sched "$corpus" ;;
    csv) cp tests/samples/*.csv "$corpus" ;;
    *) cp tests/samples/"$reader"*.json "$corpus" ;;
  esac
  log=$build/$reader.log
  if ! "$build/bin/fuzz-$reader" "$corpus" -max_total_time="$seconds" -max_len=8192 -timeout=60 \
    -artifact_prefix="$build/$reader-" 2>"$log"; then
    tail -n 60 "$log" >&2
    exit 1
  fi
  echo "$reader: $(tail -n 1 "$log")"
done
