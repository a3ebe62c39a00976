#include "coordinator/cluster_metrics.h"

#include <algorithm>

#include "job/state.h"

namespace lockstep::coordinator {
namespace {

void ReportJob(const v1::Job& job, double now, telemetry::Samples& samples) {
  samples.Add("job_info", "Always 1. Its labels describe the job.", 1,
              {{"job_id", job.id()},
               {"project", job.spec().project()},
               {"name", job.spec().name()},
               {"state", job::StateName(job.state())}});
  const auto add = [&](std::string_view name, std::string_view help, auto value) {
    samples.Add(name, help, static_cast<double>(value), {{"job_id", job.id()}});
  };
  const v1::Progress& progress = job.progress();
  add("job_steps", "Steps taken.", progress.steps());
  add("job_planned_steps", "The total number of steps that the job will take.",
      progress.total_steps());
  add("job_recoveries_total", "Times that the job lost a process.", job.recoveries());
  if (progress.has_eval()) {
    add("job_eval_loss", "The loss of the latest evaluation.", progress.eval().loss());
  }
  for (const auto& [name, value] : progress.eval().metrics()) {
    samples.Add("job_eval_metric", "Each metric of the latest evaluation.", value,
                {{"job_id", job.id()}, {"metric", name}});
    if (name == "top1")
      add("job_eval_accuracy_ratio", "The top-1 accuracy of the latest evaluation.", value);
  }
  if (job.state() != v1::JOB_STATE_RUNNING) return;
  add("job_workers", "Workers that are training the job.", job.workers());
  add("job_samples_per_second", "The job's throughput in samples.", progress.samples_per_second());
  if (progress.tokens_per_second() > 0)
    add("job_tokens_per_second", "The job's throughput in tokens.", progress.tokens_per_second());
  add("job_step_seconds", "The mean duration of recent steps.", progress.step_seconds());
  double saved = job.state_since();
  for (const v1::Checkpoint& checkpoint : job.checkpoints())
    saved = std::max(saved, checkpoint.saved_at());
  add("job_checkpoint_age_seconds",
      "Time since the job's last checkpoint, or since it started running.",
      std::max(0., now - saved));
  add("job_checkpoint_period_seconds", "The job's checkpoint.every_seconds.",
      job.spec().checkpoint().every_seconds());
}

}  // namespace

void ClusterMetrics::Count(const v1::Job& job) {
  if (!job::HasEnded(job.state())) ++unfinished[job.state()];
  if (job.state() == v1::JOB_STATE_QUEUED) {
    longest_wait = std::max(longest_wait, now - std::max(job.state_since(), job.submitted_at()));
  } else if (job.state() != v1::JOB_STATE_PAUSED) {
    jobs.push_back(job);
  }
}

void ClusterMetrics::Report(telemetry::Samples& samples) const {
  for (const auto& [state, count] : unfinished) {
    samples.Add("coordinator_jobs", "Unfinished jobs.", static_cast<double>(count),
                {{"state", job::StateName(state)}});
  }
  samples.Add("coordinator_longest_wait_seconds",
              "The longest wait among the jobs that are queued now.", longest_wait);
  double busy = 0;
  double idle = 0;
  double unavailable = 0;
  double servers = 0;
  for (const v1::NodeStatus& status : nodes.nodes()) {
    ++(status.node().role() != v1::NODE_ROLE_WORKER ? servers
       : !status.jobs().empty()                     ? busy
       : status.unavailable().empty()               ? idle
                                                    : unavailable);
  }
  for (const auto& [role, count] :
       {std::pair{"worker", busy + idle + unavailable}, {"server", servers}}) {
    samples.Add("coordinator_nodes", "Live workers and servers.", count, {{"role", role}});
  }
  for (const auto& [state, count] :
       {std::pair{"busy", busy}, {"idle", idle}, {"unavailable", unavailable}}) {
    samples.Add("coordinator_slots", "Worker slots, each a GPU or a CPU worker, by state.", count,
                {{"state", state}});
  }
  for (const v1::Job& job : jobs) ReportJob(job, now, samples);
}

}  // namespace lockstep::coordinator
