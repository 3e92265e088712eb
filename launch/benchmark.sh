#!/usr/bin/env bash
# Times INL on 1, 2, 4 and 8 workers of the Ray cluster in RAY_API_SERVER_ADDRESS, as a job:
#
#   launch/benchmark.sh --storage s3://runs --device cuda
#   launch/benchmark.sh s3://graphs/proteins --storage s3://runs --workers 8,16,32
#
# The report is then in the folder `benchmark` under --storage.
set -euo pipefail
exec "$(dirname "$0")/submit.sh" benchmark --out benchmark --backbone sage --hidden 256 --environments 4 \
  --workers 1,2,4,8 "$@"
