#!/bin/sh
# Tests and measures xlane on one device of this machine. It needs no Rust and no network.
#
#     run [DEVICE]    cuda:N or ascend:N; the default is cuda:0
#
# XLANE_TEST_STEP_SECONDS limits each step, to 600 seconds by default.

set -u
case $#:${1-} in
0: | 1:cuda:* | 1:ascend:*) ;;
*) echo "usage: $0 [cuda:N|ascend:N]" >&2 && exit 2 ;;
esac

device=${1:-cuda:0}
limit=${XLANE_TEST_STEP_SECONDS:-600}
bin=$(CDPATH='' cd -- "$(dirname -- "$0")/bin" && pwd) || exit 1
scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' HUP INT TERM
export XLANE_TEST_DEVICE="$device"
failures=0

# step NAME PROGRAM [ARGUMENT...]
step() {
    name=$1 program=$bin/$2 start=$(date +%s)
    shift 2
    printf '\n==> %s\n' "$name"
    {
        timeout --foreground --kill-after=10 "$limit" "$program" "$@" </dev/null
        echo $? >"$scratch/status"
    } 2>&1 | tee "$scratch/log"

    read -r status <"$scratch/status"
    case $status in
    0) verdict=ok ;;
    124) verdict="FAILED: timed out" ;;
    *) verdict="FAILED: exit status $status" ;;
    esac
    skipped=$(grep -c SKIPPED "$scratch/log")
    [ "$skipped" -eq 0 ] || verdict="$verdict, $skipped skipped"
    printf '    %-20s%5d s  %s\n' "$name" $(($(date +%s) - start)) "$verdict" >>"$scratch/summary"
    [ "$status" -eq 0 ] || failures=$((failures + 1))
}

# With no device, the rest would only say so many times over.
step "find the device" bandwidth "$device" 1
if [ "$failures" -eq 0 ]; then
    step "device suite" device-suite ::hardware
    case $device in cuda:*) step "CUDA suite" cuda-suite ;; esac
    step "collective suite" collective-suite ::hardware --test-threads=1
    step "transfer suite" transfer-suite device --test-threads=2
    step "xlane demo" xlane demo --device "$device"
    step "xlane demo --ranks" xlane demo --ranks 2 --device "$device"
    step "xlane bench kv" xlane bench kv --device "$device"
    step "xlane bench transfer" xlane bench transfer --device "$device"
    step bandwidth bandwidth "$device" 256
fi

printf '\nSummary for %s\n' "$device"
cat "$scratch/summary"
[ "$failures" -eq 0 ]
