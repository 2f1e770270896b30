#!/bin/bash
# carry.sh NEW_FOLDER gathers what `make gpu-test` and `make gpu-bench` run, with the libraries that
# it needs, for a machine that has a GPU and none of our build tools.
set -euo pipefail
cd "$(dirname "$0")/.."

carried=$1
built=(build/trijet build/libtrijet.so* build/tests/c/test_jet_kernels
    build/tests/c/libexample_plugin.so python/trijet/_core.abi3.so)
mkdir "$carried"
cp "${built[@]}" "$carried"
strip --strip-debug "$carried"/*
ldd "${built[@]}" | awk '$2 == "=>" {print $3}' | sort -u |
    grep -vE '/lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|crypto|ssl|z|trijet)\.so' |
    xargs cp -t "$carried"
