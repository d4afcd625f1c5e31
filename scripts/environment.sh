# shellcheck shell=bash disable=SC2034
# The versions and folders that the scripts and the Makefile share. Source it.
llvm_version=19
tidy_version=22 # Earlier versions search system headers too, which takes five times as long.
torch_version=2.14.1
cache=${XDG_CACHE_HOME:-$HOME/.cache}/schedc
torch_venv=$cache/torch-$torch_version
test_venv=$cache/python-tests
lint_venv=$cache/lint

# Prints the Python whose torch we build against.
torch_python() {
  local probe='
import importlib.metadata, sys
if tuple(map(int, importlib.metadata.version("torch").split(".")[:2])) < (2, 11): sys.exit(1)
print(sys.executable)'
  python3 -c "$probe" 2>/dev/null || echo "$torch_venv/bin/python"
}
