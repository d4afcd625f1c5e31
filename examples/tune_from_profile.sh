#!/usr/bin/env bash
# From a profile to a tuned schedule and back to training, on a model whose layers are unequal.
#
#   examples/tune_from_profile.sh [FOLDER]
#
# FOLDER keeps the profile and the program. BIN, STEPS and WIDTH override the defaults below.
set -euo pipefail
bin=${BIN:-$(dirname "$0")/../build/bin}
shape=(--ranks 2 --microbatches 8)
training=(--model unequal --steps "${STEPS:-30}" --width "${WIDTH:-128}" --json)

if (($#)); then
  folder=$1
  mkdir -p "$folder"
else
  folder=$(mktemp -d)
  trap 'rm -rf "$folder"' EXIT
fi
costs=$folder/costs.json

# Prints a Python expression over the fields of the JSON result on standard input.
pick() {
  python3 -c '
import json, sys
result = json.load(sys.stdin)
print(eval(sys.argv[1], result)) if result["ok"] else sys.exit(result["errors"][0]["message"])' "$1"
}

echo "1. Profile the model's four stages."
"$bin/schedc-train" zbv "${shape[@]}" "${training[@]}" --profile "$costs" |
  pick 'f"profiled {len(losses)} steps\n"'

echo "2. Tune for those costs, in no more memory than ZBV takes."
limit=$("$bin/schedc" sim zbv "${shape[@]}" --costs "$costs" --json | pick 'max(peak_memory)')
"$bin/schedc" tune "${shape[@]}" --costs "$costs" --memory-limit "$limit" -o "$folder/tuned.json"

printf '\n3. Train with each schedule.\n%-8s %13s %12s %10s\n' \
  schedule "predicted ms" "measured ms" "last loss"
for source in 1f1b zbv "$folder/tuned.json"; do
  # Unlike sim, compare cuts the four stages' costs anew for the two of 1F1B.
  predicted=$("$bin/schedc" compare "$source" "${shape[@]}" --costs "$costs" --json |
    pick '"%13.1f" % (1000 * schedules[0]["makespan"])')
  # The costs order ZBV's transfers. They are not for 1F1B's stages, and a program has its order.
  guide=()
  [[ $source != zbv ]] || guide=(--costs "$costs")
  measured=$("$bin/schedc-train" "$source" "${shape[@]}" "${guide[@]}" "${training[@]}" |
    pick '"%12.1f %10.4f" % (1000 * step_seconds, losses[-1])')
  printf '%-8s %s %s\n' "$(basename "$source" .json)" "$predicted" "$measured"
done
