#!/usr/bin/env bash
# Calls each route of a served model, with the sample requests that its export holds.
# Usage: curl_examples.sh VERSION_FOLDER [MODEL_URL]
set -euo pipefail

samples=${1:?Pass a version folder, such as models/ctr/1}/assets.extra
model=${2:-http://localhost:8501/v1/models/ctr}

call() {
  echo "curl $*" >&2
  curl --silent --show-error --fail-with-body "$@"
  echo
}

call "$model"
call "$model/metadata"
call "$model:predict" --data '{"signature_name": "schema", "instances": [""]}'
call "$model:predict" --data-binary "@$samples/serving_default_request.json"
call "$model:regress" --data-binary "@$samples/regress_request.json"
for optional in rank recommend; do
  if [[ -f $samples/${optional}_request.json ]]; then
    call "$model:predict" --data-binary "@$samples/${optional}_request.json"
  fi
done
