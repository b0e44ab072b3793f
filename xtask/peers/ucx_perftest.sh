#!/bin/sh
# Runs both ends of `ucx_perftest`, which is $1, with gets of 256 MiB, and prints a line of JSON.
set -eu
# Left to allocate shared memory, it would time a plain copy whatever the layer.
export UCX_ALLOC_PRIO=thp,mmap
# The segments that NIXL is given.
export UCX_TCP_TX_SEG_SIZE=256k UCX_TCP_RX_SEG_SIZE=256k UCX_WARN_UNUSED_ENV_VARS=n
"$1" >&2 &
until ss -Hltn | grep -q :13337; do kill -0 $!; sleep 0.05; done
"$1" 127.0.0.1 -t ucp_get -s 268435456 -w 1 -n 5 -f -v | tail -n 1 |
    awk -F, '$6 > 0 { printf "{\"gbps\": %.3f}\n", $6 * 1048576 / 1e9 }'
wait $!
