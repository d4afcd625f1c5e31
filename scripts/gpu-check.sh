#!/usr/bin/env bash
# Builds the runtime from gpu-bundle/ and the machine's own torch, runs the gpu tests, and times a
# step beside PyTorch's pipelining. It installs nothing, and needs no network.
#
# With --rehearse it needs no GPU either: the gpu tests skip, and the step is timed on the CPU.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
python=${SCHEDC_PYTHON:-$(torch_python)}
build=${BUILD:-build}-gpu
jobs=${JOBS:-$(nproc)}

if [[ ${1:-} == --rehearse ]]; then
  timing=(--device cpu)
elif "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
  timing=(--device cuda --sizes 16 512 4096 10)
else
  echo "gpu-check: torch finds no GPU; 'make gpu-rehearsal' runs the rest without one" >&2
  exit 1
fi
if [[ ! -d gpu-bundle ]]; then
  echo "gpu-check: run 'make gpu-bundle' on a machine with a network, and copy gpu-bundle/ here" >&2
  exit 1
fi

cmake -S . -B "$build" -G Ninja -DSCHEDC_TOOLS=OFF -DSCHEDC_PYTHON="$python" \
  -DLLVM_ROOT="$PWD/gpu-bundle" -DCMAKE_PREFIX_PATH="$PWD/gpu-bundle" -DSCHEDC_SUITES=runtime >/dev/null
cmake --build "$build" -j "$jobs" --target runtime-tests bench-runtime
status=0
ctest --test-dir "$build" -L gpu -j 4 --timeout 330 --output-on-failure || status=$?
"$python" tools/bench/step_time.py "$build/bin/bench-runtime" "${timing[@]}"
exit "$status"
