# shellcheck shell=bash disable=SC2034
# The versions and folders that the scripts and the Makefile share. Source it.
llvm_version=19
tidy_version=22 # Earlier versions search system headers too, which takes five times as long.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/schedc

# SCHEDC_TOOLCHAIN chooses the Python, the torch and the trainers that the tests run with.
toolchain=${SCHEDC_TOOLCHAIN:-default}
base_python=python3
torch_version=2.16.0
models=(transformers==5.10.1 peft==0.22.0)
case $toolchain in
  default) trainers=("${models[@]}" torchtitan==0.4.0 megatron-core==0.16.1) ;;
  oldest-torch) torch_version=2.11.0 trainers=("${models[@]}" megatron-core==0.16.1) ;;
  newest-megatron) base_python=python3.12 trainers=(megatron-core==0.21.0) ;;
  *)
    echo "SCHEDC_TOOLCHAIN is default, oldest-torch or newest-megatron, not '$toolchain'" >&2
    exit 2
    ;;
esac

torch_venv=$cache/torch-$torch_version
[[ $base_python == python3 ]] || torch_venv+=-$base_python
test_venv=$cache/python-tests
[[ $toolchain == default ]] || test_venv+=-$toolchain
old_torchtitans=(0.2.2 0.3.0) # Two versions cannot share an environment.
lint_venv=$cache/lint

# Prints the environment for an older torchtitan, such as 0.3. The other toolchains have none.
torchtitan_venv() {
  if [[ $toolchain == default ]]; then echo "$cache/torchtitan-$1"; else echo "$test_venv"; fi
}

# Prints the Python whose torch we build against.
torch_python() {
  local probe='
import importlib.metadata, sys
if tuple(map(int, importlib.metadata.version("torch").split(".")[:2])) < (2, 11): sys.exit(1)
print(sys.executable)'
  [[ $toolchain == default ]] && python3 -c "$probe" 2>/dev/null || echo "$torch_venv/bin/python"
}
