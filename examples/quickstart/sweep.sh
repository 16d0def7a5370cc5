#!/bin/sh
# Submits the quickstart's Job again for each of ten learning rates. The last is far too high.
set -e
image=$(kubectl get job spirals --output='jsonpath={..containers[0].image}')
for rate in 1e-4 3e-4 1e-3 3e-3 1e-2 3e-2 1e-1 3e-1 1 100; do
  sed -e "s|name: spirals\$|name: lr-$rate|" -e "s|image: .*|image: $image|" -e "s|train.py]|train.py, '$rate']|" \
    "$(dirname "$0")/job.yaml" | kubectl apply --filename=-
done
