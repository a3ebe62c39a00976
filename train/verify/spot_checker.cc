#include "train/verify/spot_checker.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>

#include "base/sha256.h"
#include "base/text.h"
#include "job/recipe.h"
#include "ops/core/host_backend.h"

namespace lockstep::train {
namespace {

// Seconds of training between two optional checks, for each second that a check takes.
constexpr int kTrainingPerCheck = 250;

double Digest(std::span<const TensorHash> hashes) {
  const std::string_view bytes(reinterpret_cast<const char*>(hashes.data()), hashes.size_bytes());
  return static_cast<double>(std::stoll(Sha256().Add(bytes).Finish().substr(0, 13), nullptr, 16));
}

absl::StatusOr<std::vector<double>> GatherAnswers(const SpotChecker::Peers& peers,
                                                  const absl::StatusOr<double>& answer) {
  RETURN_IF_ERROR(answer.status());
  return peers.exchange->Gather({{*answer}}, peers.workers);
}

}  // namespace

SpotChecker::SpotChecker(const Setup& setup, Lanes& lanes, const ops::Optimizer& optimizer,
                         StepExecutor& executor)
    : setup_(setup), lanes_(lanes), optimizer_(optimizer), executor_(executor) {}

bool SpotChecker::AppliesTo(const Peers& peers) const {
  const v1::JobSpec& spec = setup_.spec;
  return peers.workers > 1 && (!spec.has_spot_checks() || spec.spot_checks()) &&
         job::WhyNotReproducible(spec).empty();
}

absl::StatusOr<double> SpotChecker::HashState(const Peers& peers, Tensors which) const {
  ASSIGN_OR_RETURN(
      std::vector<TensorHash> hashes,
      HashTensors(lanes_.backend(), setup_.program, lanes_.model_state().reader(), which));
  // A slice of the moments has no twin.
  if (which == Tensors::kFrozen || peers.exchange->has_servers() || optimizer_.slice() != nullptr)
    return Digest(hashes);
  for (const model::TensorReader& moment : MomentReaders(optimizer_)) {
    ASSIGN_OR_RETURN(const std::vector<TensorHash> more,
                     HashTensors(lanes_.backend(), setup_.program, moment, Tensors::kTrained));
    hashes.insert(hashes.end(), more.begin(), more.end());
  }
  return Digest(hashes);
}

absl::StatusOr<double> SpotChecker::HashGradient(int64_t steps, const std::stop_token& stop) {
  // The first shard of the next step, or of the last.
  const int64_t step = std::min(steps, setup_.batch_schedule.steps() - 1);
  std::deque<Range> step_queue = {{step, step + 1}};
  const data::ShardRequest request =
      RankInfo().TrainRequests(setup_, step_queue)().value_or(data::ShardRequest());
  const data::Collator& collator = *setup_.train_collator;
  std::vector<float> memory(collator.LargestLayout(lanes_.largest_shard()).bytes() / 4);
  data::Scratch scratch;
  const ops::FlushDenormals flush;
  ASSIGN_OR_RETURN(const int64_t bytes, collator.Fill(request, {memory, scratch, stop}));
  const std::span<const std::byte> microbatch = ops::BytesOf(memory).first(bytes);

  BatchShape batch = {setup_.batch_schedule.Batch(step).size(), collator.longest()};
  if (batch.lengths != ops::Lengths()) batch.lengths = ops::MicrobatchLayout::LengthsIn(microbatch);
  RETURN_IF_ERROR(lanes_.Prepare(model::Mode::kTrain, batch));
  RETURN_IF_ERROR(lanes_.PackWeights());
  RETURN_IF_ERROR(lanes_.Upload(microbatch, 0));
  // Ones stand in for what a first pass would find, which takes all the shards.
  RETURN_IF_ERROR(
      lanes_.UploadBatch(ops::BytesOf(std::vector<float>(lanes_.batch_bytes() / 4, 1))));
  ops::Backend& backend = lanes_.backend();
  std::vector<TensorHash> hashes;
  const auto hash = [&](const ops::FlatBuffer& result, Range floats) -> absl::Status {
    if (stop.stop_requested()) return absl::AbortedError("the generation is over");
    ASSIGN_OR_RETURN(hashes.emplace_back(),
                     HashFloats(backend, floats.size(), [&](int64_t begin, std::span<float> to) {
                       return result.Read(backend, floats.begin + begin, to);
                     }));
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(executor_.VisitShardResults(lanes_.PlanOf(model::Mode::kTrain, batch, 0), hash));
  return Digest(hashes);
}

absl::Status SpotChecker::Disagree(std::string_view what, int64_t steps, const Vote& vote,
                                   std::span<const double> tickets) {
  v1::Disagreement& found = disagreement_.emplace();
  found.set_subject(absl::StrCat(what, " after step ", WithCommas(steps)));
  found.set_settled(vote.settled);
  for (const size_t worker : vote.workers) found.add_tickets(static_cast<int64_t>(tickets[worker]));
  return absl::DataLossError("the workers disagree on " + found.subject());
}

absl::Status SpotChecker::CompareBeforeJoining(const Peers& peers, int64_t steps) {
  if (!AppliesTo(peers) || peers.exchange->has_servers()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const double changing, HashState(peers, Tensors::kChanging));
  ASSIGN_OR_RETURN(const double frozen, HashState(peers, Tensors::kFrozen));
  const std::array mine = {static_cast<double>(steps), changing, static_cast<double>(peers.ticket),
                           frozen};
  ASSIGN_OR_RETURN(const std::vector<double> all,
                   peers.exchange->Gather(mine, std::ssize(mine) * peers.workers));
  struct Level {
    std::vector<double> hashes;
    std::vector<double> tickets;
  };
  std::map<int64_t, Level> levels;
  // A worker that is a step ahead still has a vote on these.
  Level everyone;
  for (size_t i = 0; i < all.size(); i += mine.size()) {
    Level& level = levels[static_cast<int64_t>(all[i])];
    level.hashes.push_back(all[i + 1]);
    level.tickets.push_back(all[i + 2]);
    everyone.hashes.push_back(all[i + 3]);
    everyone.tickets.push_back(all[i + 2]);
  }
  if (const std::optional<Vote> vote = CountVotes(everyone.hashes))
    return Disagree("the state", levels.rbegin()->first, *vote, everyone.tickets);
  levels.erase(kTorn);
  for (const auto& [their_steps, level] : levels) {
    if (const std::optional<Vote> vote = CountVotes(level.hashes))
      return Disagree("the state", their_steps, *vote, level.tickets);
  }
  return absl::OkStatus();
}

absl::Status SpotChecker::Check(const Peers& peers, int64_t steps, bool loads) {
  const Stopwatch span({Activity::kCheckpoint, "spot check"});
  ASSIGN_OR_RETURN(const auto tickets, GatherAnswers(peers, static_cast<double>(peers.ticket)));
  ASSIGN_OR_RETURN(const auto states, GatherAnswers(peers, HashState(peers, Tensors::kAll)));
  if (const std::optional<Vote> vote = CountVotes(states))
    return Disagree("the state", steps, *vote, tickets);
  if (!loads) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto gradients, GatherAnswers(peers, HashGradient(steps, peers.stop)));
  std::optional<Vote> vote = CountVotes(gradients);
  if (!vote) return absl::OkStatus();
  if (!vote->settled) {
    ASSIGN_OR_RETURN(const auto again, GatherAnswers(peers, HashGradient(steps, peers.stop)));
    vote = CountSecondVotes(gradients, again);
  }
  return Disagree("a shard's gradient", steps, *vote, tickets);
}

absl::Status SpotChecker::CheckIfDue(const Peers& peers, int64_t steps, bool relying, bool loads) {
  if (!AppliesTo(peers)) return absl::OkStatus();
  const bool needed = !checked_at_ || (relying && *checked_at_ != steps);
  ASSIGN_OR_RETURN(const auto urgencies, GatherAnswers(peers, needed          ? 2.
                                                              : Now() >= due_ ? 1.
                                                                              : 0.));
  if (std::ranges::max(urgencies) < 2 && std::ranges::min(urgencies) < 1) return absl::OkStatus();
  const Instant start = Now();
  RETURN_IF_ERROR(Check(peers, steps, loads));
  checked_at_ = steps;
  due_ = Now() + kTrainingPerCheck * (Now() - start);
  return absl::OkStatus();
}

}  // namespace lockstep::train
