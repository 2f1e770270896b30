#!/bin/bash
# run.sh BUILD SECONDS READER...: fuzzes each reader until its time is up or an input breaks it.
# That input is left in BUILD/faults, and `TRIJET_READER=onnx BUILD/tests/fuzz/fuzz FILE` repeats it.
set -eu
build=$1 seconds=$2 status=0
shift 2
mkdir -p "$build/faults"
# An allocation that fails must end in a refusal, so large ones are made to.
export ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=1024:quarantine_size_mb=32
for reader; do
    TRIJET_READER=$reader "$build/tests/fuzz/fuzz" "$build/corpus/$reader" -mutate_depth=3 \
        -max_total_time="$seconds" -timeout=15 -malloc_limit_mb=100000000 -verbosity=0 \
        -print_funcs=0 -print_final_stats=1 -artifact_prefix="$build/faults/$reader-" || status=1
done
exit $status
