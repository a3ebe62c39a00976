# promtool test rules deploy/prometheus/alerts_test.yml
#
# Job 1 has each fault, and job 2 has none.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'lockstep_job_steps{job_id="1"}', values: 0+100x5 500+0x30}
      - {series: 'lockstep_job_steps{job_id="2"}', values: 0+100x36}
      - {series: 'lockstep_job_steps{job_id="slow"}', values: 1+0x36}
      - {series: 'lockstep_job_steps{job_id="ended"}', values: 9+0x36}
      - {series: 'lockstep_job_step_seconds{job_id="1"}', values: 0.6+0x36}
      - {series: 'lockstep_job_step_seconds{job_id="2"}', values: 0.6+0x36}
      - {series: 'lockstep_job_step_seconds{job_id="slow"}', values: 2000+0x36}
    alert_rule_test:
      - {alertname: LockstepJobStalled, eval_time: 14m}
      - alertname: LockstepJobStalled
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, job_id: "1"}
            exp_annotations: {summary: "Job 1 is running, but has taken no step in 15 minutes"}

  - interval: 1m
    input_series:
      - {series: lockstep_coordinator_lost_nodes_total, values: 0+0x5 1+0x30}
    alert_rule_test:
      - {alertname: LockstepWorkerLost, eval_time: 4m}
      - alertname: LockstepWorkerLost
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A worker or a server has died or been cut off; `lockstep logs` names it"}
      - {alertname: LockstepWorkerLost, eval_time: 20m}

  # Worker d computes for longer than c only because it carries more samples.
  - interval: 1m
    input_series:
      - {series: 'lockstep_train_phase_seconds_sum{job_id="1",node="a",phase="compute"}', values: 0+15x30}
      - {series: 'lockstep_train_phase_seconds_sum{job_id="1",node="b",phase="compute"}', values: 0+45x30}
      - {series: 'lockstep_train_phase_seconds_sum{job_id="2",node="c",phase="compute"}', values: 0+25x30}
      - {series: 'lockstep_train_phase_seconds_sum{job_id="2",node="d",phase="compute"}', values: 0+50x30}
      - {series: 'lockstep_train_samples_total{job_id="1",node="a"}', values: 0+100x30}
      - {series: 'lockstep_train_samples_total{job_id="1",node="b"}', values: 0+100x30}
      - {series: 'lockstep_train_samples_total{job_id="2",node="c"}', values: 0+100x30}
      - {series: 'lockstep_train_samples_total{job_id="2",node="d"}', values: 0+200x30}
      - {series: 'lockstep_train_phase_seconds_sum{job_id="1",node="a",phase="data_wait"}', values: 0+15x30}
      - {series: 'lockstep_train_phase_seconds_sum{job_id="2",node="c",phase="data_wait"}', values: 0+3x30}
      - {series: 'lockstep_train_step_seconds_sum{job_id="1",node="a"}', values: 0+60x30}
      - {series: 'lockstep_train_step_seconds_sum{job_id="2",node="c"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: LockstepStraggler, eval_time: 5m}
      - alertname: LockstepStraggler
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1", node: b}
            exp_annotations: {summary: Worker b is much slower than others of job 1}
      - alertname: LockstepInputBound
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1"}
            exp_annotations: {summary: Job 1 waits for data; raise data.threads}

  - interval: 1m
    input_series:
      - {series: 'lockstep_job_checkpoint_age_seconds{job_id="1"}', values: 0+60x40}
      - {series: 'lockstep_job_checkpoint_age_seconds{job_id="2"}', values: 0+60x40}
      - {series: 'lockstep_job_checkpoint_period_seconds{job_id="1"}', values: 600+0x40}
      - {series: 'lockstep_job_checkpoint_period_seconds{job_id="2"}', values: 3600+0x40}
    alert_rule_test:
      - {alertname: LockstepCheckpointOld, eval_time: 20m}
      - alertname: LockstepCheckpointOld
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1"}
            exp_annotations: {summary: Job 1 has missed two checkpoints}

  - interval: 1m
    input_series:
      - {series: 'up{node_role="coordinator"}', values: _x9 1+0x10 0+0x10}
      - {series: lockstep_coordinator_nodes, values: _x9 2+0x10 stale}
      - {series: lockstep_coordinator_failed_jobs_total, values: _x9 0+0x5 1+0x4}
    alert_rule_test:
      - alertname: LockstepCoordinatorDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: &down {summary: "The coordinator does not answer, so no job can start, save or end"}
      - {alertname: LockstepCoordinatorDown, eval_time: 15m}
      - alertname: LockstepCoordinatorDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, node_role: coordinator}
            exp_annotations: *down
      - {alertname: LockstepJobFailed, eval_time: 13m}
      - alertname: LockstepJobFailed
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A job has failed; `lockstep jobs --state failed` names it"}
