#pragma once

#include <span>
#include <string>
#include <vector>

#include "coordinator/policy.h"
#include "history/job_store.h"
#include "lockstep/v1/cluster.pb.h"

namespace lockstep::coordinator {

// A change to one job, not yet stored.
//
//                  +--Resume-- PAUSED <--+
//                  v                     | once saved
//               QUEUED ---Start---> RUNNING ---> SUCCEEDED or FAILED
//                  ^                     | once saved, or at once if the state is lost
//                  +---------------------+
//
// A running job's workers are candidates until their trainers are ready, and then members. Every
// change of members opens a generation, or under sync.zero goes through the queue. Cancel ends a
// job in any state, once it is saved.
class Transition {
 public:
  explicit Transition(v1::JobRecord record) : record_(std::move(record)) {}

  // `now` is in seconds since 1970.
  void Start(const Decision& decision, double now);
  void Grow(const Nodes& workers);
  void Report(const v1::TaskReport& report);
  // A node has died, or will stop once the job lets it go.
  void Lose(const std::string& node_id, const std::string& cause);
  void Withdraw(const std::string& node_id, const std::string& cause);

  // Starts with the candidates that are ready. The others may join later.
  void StartWithoutStragglers();
  // Refuses the candidates that are not ready.
  void RefuseStragglers();
  // Goes where the job would have gone once saved.
  void GiveUpSaving();

  // Saves the job, and puts it back in the queue.
  void Preempt(const std::string& cause);
  void SetPriority(int priority);
  void Pause();
  void RunOutOfTime();
  void Resume();
  // Saves the job first, unless it is to end `now`.
  void Cancel(bool now);
  // Cancels a trial that fell behind at this epoch.
  void Prune(int epoch);
  void Note(const std::string& text);
  // As in a TraceOrder. Workers learn of it with a generation, so this opens one.
  void OrderTrace(int64_t start_step, int64_t steps);

  const v1::JobRecord& record() const { return record_; }
  const history::News& news() const { return news_; }
  // Whether more has changed than the progress.
  bool worth_storing() const { return worth_storing_; }
  // Whether the job has lost a process that was training it.
  bool interrupted() const { return interrupted_; }
  // The ids of the workers that it has found to compute wrongly.
  const std::vector<std::string>& faulty() const { return faulty_; }
  // Artifacts that the job has no more use for.
  const std::vector<std::string>& discarded() const { return discarded_; }

 private:
  v1::Job& job() { return *record_.mutable_job(); }
  int64_t NextSerial();
  void Add(v1::JobEvent event);

  void RecordReport(const v1::TaskReport& report, v1::Member& sender);
  void TakeMetrics(const v1::TaskReport& report);
  void HandleCandidateReport(const v1::TaskReport& report, v1::Member& candidate);
  void HandleMemberReport(const v1::TaskReport& report, const v1::Node& node);
  // Ends a generation that has succeeded or saved, once all of its last checkpoint has arrived.
  void FinishGeneration(const v1::TaskReport& report);
  void Discard(const v1::Checkpoint& checkpoint);
  // Admits or refuses the candidates that are ready. A job's start waits for `all` of them.
  void AdmitCandidates(bool all = true);
  void Refuse(const v1::Node& node, const std::string& why);
  void Announce(const v1::Member& first);

  // Returns false if the budget is used up, in which case the job has failed.
  bool ChargeRetryBudget(int weight, const std::string& cause);
  void ContinueWithout(const std::string& node_id, const std::string& cause, int weight);
  void HandleDisagreement(const v1::Disagreement& disagreement);
  void RollBack();
  void NewGeneration();
  // Without the state, which its workers have lost.
  void Requeue();
  void SaveThen(v1::JobState next);
  void Fail(v1::Failure failure);
  void Leave(v1::JobState next);

  v1::JobRecord record_;
  history::News news_;
  std::vector<std::string> discarded_;
  std::vector<std::string> faulty_;
  bool worth_storing_ = false;
  bool interrupted_ = false;
};

}  // namespace lockstep::coordinator
