#!/usr/bin/env bash
# The nightly job as a Slurm array. Submit it from a folder that all nodes share, with
# `largetensor` on PATH. Arguments go to `largetensor nightly`, or after `merge JOB` to `report`.
#
#   job=$(sbatch --parsable --array=1-8 ci/nightly.sbatch --backend torch --profile broad)
#   sbatch --dependency="afterany:${job%%;*}" --mem=4G ci/nightly.sbatch merge "$job"
#
# With --clusters, `job` is `id;cluster`: give the second command --clusters="${job#*;}".
#
#SBATCH --job-name=largetensor
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
#SBATCH --time=06:00:00
set -euo pipefail
nights=${NIGHTS:-largetensor-nightly}

if [ "${1:-}" = merge ]; then
    job=${2:?give the id of the array job}
    job=${job%%;*}
    exec largetensor report "$nights/$job"/shard-*/results.json \
        --baseline "$nights/latest" --output "$nights/latest" --fail-on new "${@:3}"
fi

task=${SLURM_ARRAY_TASK_ID:?submit it with --array=1-N}
step=${SLURM_ARRAY_TASK_STEP:-1}
shard=$(((task - SLURM_ARRAY_TASK_MIN) / step + 1))
if (((task - SLURM_ARRAY_TASK_MIN) % step || shard > SLURM_ARRAY_TASK_COUNT)); then
    echo "nightly.sbatch: give --array one range, like 1-8 or 0-14:2, and not a list" >&2
    exit 2
fi
exec largetensor nightly --shard "$shard/$SLURM_ARRAY_TASK_COUNT" -n auto --time-budget 5h45m \
    --baseline "$nights/latest" --output "$nights/$SLURM_ARRAY_JOB_ID/shard-$shard" \
    --fail-on never "$@"
