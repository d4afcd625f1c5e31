#!/usr/bin/env bash
# Checks schedc on a GPU with gpu-bundle/ and the machine's own torch. It installs nothing, and
# needs no network.
#
#   gpu-check.sh [--rehearse] [STEP...]      all three steps, unless some are named
#
#   build  the Python package and the native tests
#   test   the suites in $SUITES, side by side: native, nccl-lazy and nccl-eager by default
#   time   one training script, with PyTorch's import and with ours
#
# With --rehearse it needs no GPU either: the native tests skip, and Python runs over Gloo.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
build=${BUILD:-build}-gpu
jobs=${JOBS:-$(nproc)}

# All that a step runs shares one deadline. With the grace after it, a step takes at most 570 s.
step_seconds=555
grace_seconds=15

device=cuda suites=${SUITES:-native nccl-lazy nccl-eager}
if [[ ${1:-} == --rehearse ]]; then
  device=cpu suites=${SUITES:-native gloo}
  shift
fi
(($#)) || set -- build test time

python=${SCHEDC_PYTHON:-$(torch_python)}
if [[ ! ${SCHEDC_PYTHON:-} && -x $test_venv/bin/python ]]; then
  python=$test_venv/bin/python # The same torch, with pytest.
fi
export PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH}
export PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo

fail() {
  echo "gpu-check: $*" >&2
  exit 1
}

# Starts a command in the background, to be stopped with its children at the step's deadline.
# It gets SIGINT first, on which pytest still reports the failures so far.
start() {
  local left=$((deadline - SECONDS))
  timeout --verbose --signal=INT --kill-after="$grace_seconds" "$((left > 0 ? left : 1))" "$@" &
}
# Ctrl-C does not reach them, since timeout makes a process group of its own.
trap 'jobs -pr | xargs -r kill' EXIT

run() {
  start "$@"
  wait $!
}

results=()
status=0
# record NAME STATUS
record() {
  if (($2 == 0)); then
    results+=("$1 passed")
  else
    results+=("$1 FAILED with status $2")
    status=1
  fi
}

require_build_and_device() {
  [[ -e $build/complete ]] || fail "there is no complete build in $build: run the build step first"
  [[ $device == cpu ]] || run "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' ||
    fail "torch finds no GPU; 'make gpu-rehearsal' runs the rest without one"
}

step_build() {
  [[ -d gpu-bundle ]] || fail "run 'make gpu-bundle' on a machine with a network, and copy gpu-bundle/ here"
  [[ $device == cuda ]] || deadline=$((SECONDS + 3600)) # A rehearsal may have far fewer cores.
  rm -f "$build/complete"
  run cmake -S . -B "$build" -G Ninja --log-level=NOTICE -DSCHEDC_TOOLS=OFF -DSCHEDC_PACKAGE=ON \
    -DSCHEDC_SUITES=runtime -DSCHEDC_PYTHON="$python" \
    -DLLVM_ROOT="$PWD/gpu-bundle" -DCMAKE_PREFIX_PATH="$PWD/gpu-bundle" || fail "CMake failed"
  run cmake --build "$build" -j "$jobs" --target package_parts runtime-tests ||
    fail "the build did not finish; if it ran out of time, the next one goes on from there"
  touch "$build/complete"
  record build 0
}

start_suite() {
  if [[ $1 == native ]]; then
    start ctest --test-dir "$build" -L gpu -j 4 --no-tests=error --verbose
  else
    start env SCHEDC_TEST_GROUP="$1" "$python" -m pytest --verbose --tb=short \
      tests/python/test_{pipelining,tracing,dw_builder,beyond_chains,composition,measuring,split_models,split_losses,vocabulary}.py
  fi
}

step_test() {
  require_build_and_device
  local suite log code
  local -A process_of
  for suite in $suites; do
    echo "gpu-check: running $suite into $build/$suite.log"
    start_suite "$suite" &>"$build/$suite.log"
    process_of[$suite]=$!
  done
  for suite in $suites; do
    log=$build/$suite.log code=0
    wait "${process_of[$suite]}" || code=$?
    # CTest counts a skip as a success, but with a GPU it means that the build has no CUDA.
    if ((code == 0)) && [[ $device == cuda ]] && grep -q '(Skipped)' "$log"; then code=1; fi
    echo "== $suite"
    if ((code == 0)); then tail -n 8 "$log"; else cat "$log"; fi
    record "test $suite" "$code"
  done
}

step_time() {
  require_build_and_device
  local code=0
  run "$python" tools/bench/python_step.py --device "$device" || code=$?
  record time "$code"
}

for step; do
  began=$SECONDS
  deadline=$((began + step_seconds))
  case $step in
    build) step_build ;;
    test) step_test ;;
    time) step_time ;;
    *) fail "unknown step '$step'; the steps are build, test and time" ;;
  esac
  echo "gpu-check: the $step step took $((SECONDS - began)) s"
done
printf 'gpu-check: %s\n' "${results[@]}"
exit "$status"
