#include "job/retention.h"

#include <algorithm>
#include <utility>

namespace lockstep::job {

const v1::Checkpoint* Best(const Checkpoints& checkpoints) {
  const v1::Checkpoint* best = nullptr;
  for (const v1::Checkpoint& checkpoint : checkpoints) {
    // Scores from before a change of checkpoint.best_by do not count.
    if (checkpoint.has_score() && (best == nullptr || checkpoint.best_by() != best->best_by() ||
                                   checkpoint.score() > best->score())) {
      best = &checkpoint;
    }
  }
  return best;
}

std::vector<v1::Checkpoint> Retain(const v1::CheckpointSpec& spec, v1::Checkpoint added,
                                   Checkpoints& kept) {
  constexpr int kMaxKept = 10'000;
  std::vector<v1::Checkpoint> dropped;
  const auto place = std::ranges::lower_bound(kept, added.steps(), {}, &v1::Checkpoint::steps);
  if (place != kept.end() && place->steps() == added.steps()) {
    if (!place->only_as_best()) added.clear_only_as_best();
    if (place->sha256() != added.sha256()) dropped.push_back(*place);
    *place = std::move(added);
  } else {
    const auto index = place - kept.begin();
    kept.Add(std::move(added));
    std::rotate(kept.pointer_begin() + index, kept.pointer_end() - 1, kept.pointer_end());
  }

  const v1::Checkpoint* best = Best(kept);
  int room = spec.keep() < 0 ? kMaxKept : spec.keep();
  for (int i = kept.size() - 1; i >= 0; --i) {
    if ((!kept[i].only_as_best() && room-- > 0) || &kept[i] == best) continue;
    dropped.push_back(kept[i]);
    kept.DeleteSubrange(i, 1);
  }
  return dropped;
}

}  // namespace lockstep::job
