#!/usr/bin/env bash
# Submits jobs to the functions beside it. Usage: load.sh [SECONDS] [HTTP ADDRESS]
set -euo pipefail
seconds=${1:-600} address=${2:-localhost:9444}

submit() { curl --silent --show-error --fail --output /dev/null --data "$2" "$address/v1/jobs?function=$1"; }

while ((SECONDS < seconds)); do
  for ((n = RANDOM % 3 + SECONDS / 45 % 3; n >= 0; n--)); do submit shout "hello $RANDOM"; done
  submit checksum $((RANDOM % 10))
  submit charge-card "$RANDOM"
  if ((RANDOM % 100 < 48)); then submit render-report "$RANDOM"; fi
  sleep 0.25
done
