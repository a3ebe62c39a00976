groups:
  - name: lockstep
    rules:
      - alert: LockstepCoordinatorDown
        # One that was down from the start has never been discovered.
        expr: up{node_role="coordinator"} == 0 or on () absent(lockstep_coordinator_nodes)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The coordinator does not answer, so no job can start, save or end

      - alert: LockstepJobFailed
        expr: increase(lockstep_coordinator_failed_jobs_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A job has failed; `lockstep jobs --state failed` names it

      - alert: LockstepJobStalled
        # A job whose steps take minutes is not stalled.
        expr: >-
          changes(lockstep_job_steps[15m]) == 0
          and on (job_id) lockstep_job_step_seconds < 300
          and on (job_id) lockstep_job_step_seconds offset 15m
        labels: {severity: critical}
        annotations:
          summary: Job {{ $labels.job_id }} is running, but has taken no step in 15 minutes

      - alert: LockstepWorkerLost
        expr: increase(lockstep_coordinator_lost_nodes_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker or a server has died or been cut off; `lockstep logs` names it

      - alert: LockstepStraggler
        expr: >-
          lockstep:compute_seconds_per_sample:rate5m
          > on (job_id) group_left 1.75 * min by (job_id) (lockstep:compute_seconds_per_sample:rate5m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.node }} is much slower than others of job {{ $labels.job_id }}

      - alert: LockstepInputBound
        expr: >-
          sum by (job_id) (rate(lockstep_train_phase_seconds_sum{phase="data_wait"}[5m]))
          / sum by (job_id) (rate(lockstep_train_step_seconds_sum[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_id }} waits for data; raise data.threads

      - alert: LockstepCheckpointOld
        expr: lockstep_job_checkpoint_age_seconds > 2 * lockstep_job_checkpoint_period_seconds + 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_id }} has missed two checkpoints

      - record: lockstep:compute_seconds_per_sample:rate5m
        expr: >-
          sum by (job_id, node) (rate(lockstep_train_phase_seconds_sum{phase="compute"}[5m]))
          / sum by (job_id, node) (rate(lockstep_train_samples_total[5m]) > 0)
