#!/usr/bin/env bash
# Submits an inl-scale command as a Ray job, to the job server in RAY_API_SERVER_ADDRESS:
#
#   launch/submit.sh train s3://graphs/proteins --config launch/proteins.yaml \
#     --out proteins-1 --storage s3://runs --workers 8 --device cuda
#
# The job runs in an uploaded copy of this checkout, which Ray later deletes. So give absolute paths
# or URIs for data, and either an absolute --out or --storage. The nodes need the dependencies
# (see the Dockerfile); RUNTIME_ENV names another runtime environment, such as one that installs them.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
exec ray job submit --address "${RAY_API_SERVER_ADDRESS:-http://127.0.0.1:8265}" --working-dir "$root" \
  --runtime-env "${RUNTIME_ENV:-$root/launch/runtime-env.yaml}" -- python -m inl_scale "$@"
