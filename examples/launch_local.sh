#!/usr/bin/env bash
# Run a command as N processes of one job, over loopback:  launch_local.sh N COMMAND...
set -eu
export TRACER_NUM_PROCESSES=$1 TRACER_COORDINATOR_ADDRESS=127.0.0.1:${PORT:-29500}
shift

workers=()
trap 'kill "${workers[@]}"' INT TERM
for ((id = 0; id < TRACER_NUM_PROCESSES; id++)); do
    TRACER_PROCESS_ID=$id "$@" &
    workers+=($!)
done

status=0
for worker in "${workers[@]}"; do
    wait "$worker" || status=$?
done
exit $status
