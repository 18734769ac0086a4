#!/bin/sh
# Checks specs in a job array, and then merges the reports in a job of its own:
#   submit.sh SHARDS specs -r -b torch:cuda
# SBATCH_PARTITION, SBATCH_GPUS and the like choose the nodes, and MERGE_FLAGS goes to the merge.
# The verdict is the exit status.
set -eu
shards=$1
shift
mkdir -p opcheck-runs
out=$(mktemp -d opcheck-runs/XXXXXX)

array=$(sbatch --parsable --array="1-$shards" --output="$out/shard-%a.log" /dev/stdin "$out" "$@" <<'JOB'
#!/bin/sh
out=$1
shift
exec opcheck run "$@" --shard slurm --report "$out/shard-$SLURM_ARRAY_TASK_ID.json"
JOB
)

# After any end, since the merge is what reports a failed case or a lost shard.
# It needs no GPU.
unset SBATCH_GPUS SBATCH_GPUS_PER_NODE SBATCH_GPUS_PER_TASK SBATCH_GRES
status=0
sbatch --wait --dependency="afterany:${array%%;*}" --output="$out/merge.log" \
    --wrap="opcheck merge $out/shard-*.json --report $out/report.html ${MERGE_FLAGS:-}" || status=$?
cat "$out/merge.log"
exit "$status"
