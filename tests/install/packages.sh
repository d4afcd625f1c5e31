#!/usr/bin/env bash
# Each of CPack's packages gives a schedc that works with no checkout.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

cpack --config "$1/CPackConfig.cmake" -B .
mkdir archive deb
tar -xf schedc-*.tar.gz -C archive --strip-components=1
(cd deb && ar p ../schedc-*.deb data.tar.gz | tar -xz)
for schedc in archive/bin/schedc deb/usr/bin/schedc; do
  "$schedc" sim 1f1b -p 4 -m 8 | grep -F 'makespan 33'
  "$schedc" draw zbv -p 2 -m 4 -o zbv.svg
  grep -q 3W3 zbv.svg
done
