#!/bin/sh
# Makes keras.tar.xz, so that the tests need no Keras. It takes three Pythons:
#   $1 with keras 3.16, torch and qkeras-v3
#   $2 with keras 3.12, torch and hgq2
#   $3 with tensorflow 2.14, qkeras and HGQ
set -eu
cd "$(dirname "$0")"
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
export KERAS_BACKEND=torch
"$1" keras_traps.py "$out/traps"
"$1" keras_layers.py "$out/keras3"
"$1" qkeras_models.py "$out/quantized3"
"$2" hgq_models.py "$out/quantized3"
"$3" keras_layers.py "$out/keras2"
"$3" qkeras_models.py "$out/quantized2"
"$3" hgq_models.py "$out/quantized2"
tar --sort=name --owner=0 --group=0 -cJf keras.tar.xz -C "$out" .
