#include "train/checkpoint/checkpointer.h"

#include <utility>

#include "base/sha256.h"
#include "job/metrics.h"
#include "train/execute/needs.h"

namespace lockstep::train {
namespace {

// Below this, one worker writes a checkpoint sooner than several can agree on theirs.
constexpr int64_t kPartsFromBytes = 256 << 20;

absl::Status CannotSave(int64_t steps, const absl::Status& cause) {
  return At(absl::StrCat("cannot save step ", steps, " on the worker"), cause);
}

}  // namespace

void Checkpointer::BeginGeneration() {
  // A worker that has left may have taken its part of the last checkpoint with it.
  if (std::exchange(saved_in_parts_, false)) {
    saved_at_ = -1;
    best_score_.reset();
  }
}

absl::StatusOr<std::optional<Checkpointer::Decision>> Checkpointer::Decide(
    const Generation& generation) const {
  const bool overdue = Seconds(Now() - last_save_) >= setup_.spec.checkpoint().every_seconds();
  bool due = generation.only_save ||
             (saved_at_ != state_.steps() && (overdue || state_.tracker().OutOfPatience() ||
                                              setup_.batch_schedule.CheckpointsAt(state_.steps())));
  const v1::Evaluation& evaluation = state_.tracker().progress().eval();
  const job::Objective objective = job::BestBy(setup_.spec, evaluation);
  const double score = objective.ScoreOf(evaluation);
  const bool beats_earlier =
      generation.best.best_by() != objective.metric || score > generation.best.score();
  bool best =
      state_.tracker().evaluated_at() == state_.steps() && beats_earlier && score > best_score_;
  const bool in_parts = SavesInParts(generation);
  if (in_parts) {
    // Rank 0's clock decides for all.
    ASSIGN_OR_RETURN(const std::vector<double> all,
                     generation.exchange->Gather({{due ? 1. : 0., best ? 1. : 0.}},
                                                 2 * generation.rank_info.workers));
    due = all[0] == 1;
    best = all[1] == 1;
  }
  if ((!in_parts && generation.rank_info.rank != 0) || (!due && !best)) return std::nullopt;
  return Decision{due, best ? std::optional(score) : std::nullopt, in_parts};
}

absl::Status Checkpointer::Save(const Generation& generation, const Decision& decision) {
  const Stopwatch span({Activity::kCheckpoint, "write checkpoint"});
  if (generation.exchange != nullptr) {
    RETURN_IF_ERROR(generation.exchange->FetchMoments(state_.steps()));
  }
  if (decision.in_parts) {
    RETURN_IF_ERROR(SavePart(generation, !decision.due));
  } else {
    SaveWhole(!decision.due);
  }
  saved_in_parts_ = decision.in_parts;
  if (decision.best_score) best_score_ = decision.best_score;
  // One that is only the best may be dropped at once, for a better one of an earlier run.
  if (!decision.due) return absl::OkStatus();
  saved_at_ = state_.steps();
  last_save_ = Now();
  return absl::OkStatus();
}

absl::StatusOr<v1::Checkpoint> Checkpointer::WriteWhole(bool only_as_best) {
  ASSIGN_OR_RETURN(CheckpointContents contents, state_.Contents(/*with_hashes=*/true));
  contents.manifest.set_only_as_best(only_as_best);
  v1::Checkpoint listing = ListingOf(contents.manifest);
  listing.set_sha256(UnguessableId());
  const Path file = observer_.checkpoint_folder() / listing.sha256();
  RETURN_IF_ERROR(WriteCheckpoint(setup_.program, contents, file));
  RETURN_IF_ERROR(state_.SetRewindPoint(file));
  return listing;
}

void Checkpointer::SaveWhole(bool only_as_best) {
  const absl::StatusOr<v1::Checkpoint> listing = WriteWhole(only_as_best);
  observer_.OnCheckpoint(listing.ok() ? listing : CannotSave(state_.steps(), listing.status()));
}

absl::Status Checkpointer::Mark() {
  ASSIGN_OR_RETURN(const v1::Checkpoint listing, WriteWhole(false));
  RemoveFile(observer_.checkpoint_folder() / listing.sha256());
  return absl::OkStatus();
}

bool Checkpointer::SavesInParts(const Generation& generation) const {
  return generation.exchange != nullptr && !generation.exchange->has_servers() &&
         (state_.optimizer().slice() != nullptr ||
          FileSizesOf(setup_.spec, setup_.program).checkpoint >= kPartsFromBytes);
}

absl::Status Checkpointer::SavePart(const Generation& generation, bool only_as_best) {
  ASSIGN_OR_RETURN(CheckpointContents contents, state_.Contents(generation.rank_info.rank == 0));
  contents.manifest.set_only_as_best(only_as_best);
  ASSIGN_OR_RETURN(const WrittenPart part,
                   WriteCheckpointPart(setup_.program, contents, generation.rank_info,
                                       *generation.exchange, observer_.checkpoint_folder()));
  if (part.listing) observer_.OnCheckpoint(*part.listing);
  if (!part.status.ok()) observer_.OnCheckpoint(CannotSave(state_.steps(), part.status));
  return absl::OkStatus();
}

}  // namespace lockstep::train
