#!/bin/sh
# Makes keras.tar.xz and hls4ml.tar.xz, so that the tests need no Keras. It takes three Pythons:
#   $1 with keras 3.16, torch, hls4ml and qkeras-v3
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
"$1" hls4ml_cases.py "$out/hls4ml" 0 1 2 3 7 11 12 14 20 30 33
tar --sort=name --owner=0 --group=0 -cJf hls4ml.tar.xz -C "$out" hls4ml
