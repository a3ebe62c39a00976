#pragma once

#include <optional>

#include "train/generation.h"
#include "train/state.h"

namespace lockstep::train {

// Decides when a checkpoint is due, writes it, and tells the observer.
class Checkpointer {
 public:
  // What this worker is to write at a sync point.
  struct Decision {
    // By the schedule or the clock, or because the job stops.
    bool due = false;
    // Set if the state scores better than any checkpoint so far.
    std::optional<double> best_score;
    bool in_parts = false;
  };

  // The arguments must outlive it.
  Checkpointer(const Setup& setup, TrainState& state, Observer& observer)
      : setup_(setup), state_(state), observer_(observer) {}

  void BeginGeneration();
  // Every worker calls it at every sync point. Nothing if this one has nothing to write.
  absl::StatusOr<std::optional<Decision>> Decide(const Generation& generation) const;
  // It fails only if the exchange does. The observer hears of a file that cannot be written.
  absl::Status Save(const Generation& generation, const Decision& decision);

  // These two need no generation, and make the state's rewind point.
  void SaveWhole(bool only_as_best = false);
  // Keeps no file, and tells the observer nothing.
  absl::Status Mark();

 private:
  absl::StatusOr<v1::Checkpoint> WriteWhole(bool only_as_best);
  bool SavesInParts(const Generation& generation) const;
  absl::Status SavePart(const Generation& generation, bool only_as_best);

  const Setup& setup_;
  TrainState& state_;
  Observer& observer_;
  int64_t saved_at_ = -1;
  bool saved_in_parts_ = false;
  Instant last_save_ = Now();
  std::optional<double> best_score_;
};

}  // namespace lockstep::train
