#!/usr/bin/env bash
# Runs every benchmark, each beside its peer. Those that need the outside data skip without it.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
bin=${BUILD:-build}/bin
python=$(torch_python)
data=${SCHEDC_SHARED_DATA:-../shared/data}

"$python" tools/bench/compile_speed.py "$bin/schedc"
echo
"$bin/bench-runtime"
echo
PYTHONPATH=${BUILD:-build}/python "$python" tools/bench/python_step.py
echo
PYTHONPATH=${BUILD:-build}/python "$python" tools/bench/split_backward.py
echo
PYTHONPATH=${BUILD:-build}/python "$test_venv/bin/python" tools/bench/split_model.py
echo
PYTHONPATH=${BUILD:-build}/python "$test_venv/bin/python" tools/bench/unequal_lengths.py
echo
PYTHONPATH=${BUILD:-build}/python:tests/python "$test_venv/bin/python" tools/bench/megatron_step.py
echo
PYTHONPATH=${BUILD:-build}/python:tests/python "$test_venv/bin/python" tools/bench/explain_traces.py "$bin/schedc"
echo
"$bin/bench-tune" "$data"
echo
"$bin/bench-estimate" "$data"
