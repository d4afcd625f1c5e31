#!/usr/bin/env bash
# Installs whatever is missing of the parts named, and says so. With nothing missing it is silent.
#
#   compiler  what the schedc command needs
#   runtime   LibTorch: that of your python3 if it has torch 2.11 or later, else a pinned one
#   test      GoogleTest, and the tools that tests run
#   python    what the Python package's build and tests need
#   lint      clang-format, clang-tidy, ruff and mypy
set -euo pipefail
source "$(dirname "$0")/environment.sh"

apt_install() {
  if ! command -v dpkg-query >/dev/null; then
    echo "setup: this is not Debian or Ubuntu; see that you have the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "setup: installing with apt: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "${missing[@]}" >/dev/null
}

# venv_install FOLDER [--with PYTHON | --beside PYTHON] REQUIREMENT...
# With --beside, the environment also sees that Python's packages.
# The stamp is written last, so a broken install is redone.
venv_install() {
  local folder=$1 stamp=${*:2} base=python3 beside=
  shift
  [[ $(cat "$folder/installed" 2>/dev/null) == "$stamp" ]] && return
  if [[ $1 == --with || $1 == --beside ]]; then
    [[ $1 == --with ]] || beside=yes
    base=$2
    shift 2
  fi
  "$base" -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv ca-certificates
  echo "setup: installing with pip into $folder: $*"
  "$base" -m venv --clear "$folder"
  [[ ! $beside ]] || packages_of "$base" >"$(packages_of "$folder/bin/python")/beside.pth"
  "$folder/bin/python" -m pip install --quiet "$@"
  echo "$stamp" >"$folder/installed"
}

packages_of() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

for part; do
  case $part in
    compiler)
      apt_install g++ cmake ninja-build pkg-config ccache mold "llvm-$llvm_version-dev" libcli11-dev \
        libjemalloc-dev rapidjson-dev zlib1g-dev libgraphviz-dev graphviz fonts-liberation
      ;;
    runtime)
      apt_install libgloo-dev
      [[ $(torch_python) != "$torch_venv/bin/python" ]] ||
        venv_install "$torch_venv" --with "$base_python" "torch==$torch_version" numpy
      ;;
    test) apt_install libgtest-dev libgmock-dev chromium iproute2 ;;
    python)
      "$(torch_python)" -c 'import sysconfig, os, sys; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' ||
        apt_install python3-dev
      # It sees the torch that we build against, and leaves that environment as it is.
      venv_install "$test_venv" --beside "$(torch_python)" pytest pybind11 scikit-build-core "${trainers[@]}"
      [[ $toolchain != default ]] || for version in "${old_torchtitans[@]}"; do
        venv_install "$(torchtitan_venv "${version%.*}")" --beside "$(torch_python)" pytest "torchtitan==$version"
      done
      ;;
    lint)
      apt_install git "clang-format-$llvm_version" "clang-tidy-$tidy_version" "clang-tools-$tidy_version"
      venv_install "$lint_venv" ruff==0.14.0 mypy==1.18.2
      ;;
    *)
      echo "setup: unknown part '$part'; the parts are compiler, runtime, test, python and lint" >&2
      exit 2
      ;;
  esac
done
