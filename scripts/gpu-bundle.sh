#!/usr/bin/env bash
# Packs what a GPU machine with no network lacks into gpu-bundle/: the parts of LLVM, GoogleTest,
# CLI11 and Gloo's headers that the Python package, the runtime and its tests use. Git ignores the
# folder, so copy it into the checkout there.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
scripts/setup.sh compiler test
[[ -d /usr/include/gloo ]] || scripts/setup.sh runtime

llvm=/usr/lib/llvm-$llvm_version
draft=$(mktemp -d gpu-bundle.XXXXXX)
trap 'rm -rf "$draft"' EXIT
mkdir -p "$draft"/{lib,include/llvm}
cp -rL "$llvm"/include/llvm/{ADT,Config,Demangle,Support} "$draft/include/llvm"
cp -rL "$llvm/include/llvm-c" /usr/include/{CLI,gloo,gtest,gmock} "$draft/include"
cp "$llvm"/lib/libLLVM{Support,Demangle}.a /usr/lib/*/libg{test,mock}{,_main}.a "$draft/lib"
rm -rf gpu-bundle
mv "$draft" gpu-bundle
du -sh gpu-bundle
