#!/bin/bash
# Gathers in build/carried what `make gpu-test` and `make gpu-bench` run, with the libraries that it
# needs, for a machine that has a GPU and none of our build tools.
set -euo pipefail
cd "$(dirname "$0")/.."

built=(build/trijet build/libtrijet.so.* build/tests/c/test_jet_kernels
    build/tests/c/libexample_plugin.so python/trijet/_core.abi3.so)
rm -rf build/carried
mkdir build/carried
cp "${built[@]}" build/carried
strip --strip-debug build/carried/*
ldd "${built[@]}" | awk '$2 == "=>" {print $3}' | sort -u |
    grep -vE '/lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|crypto|ssl|z|trijet)\.so' |
    xargs cp -t build/carried
