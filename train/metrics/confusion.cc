#include "train/metrics/confusion.h"

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "job/recipe.h"
#include "train/execute/gather.h"

namespace lockstep::train {
namespace {

constexpr int64_t kMaxClasses = 1000;
constexpr size_t kMaxCells = 100'000;

}  // namespace

ConfusionCounter::ConfusionCounter(const Setup& setup)
    : setup_(setup),
      wanted_(job::IsTracked(setup.spec) && setup.task() == job::Task::kClassification &&
              0 < setup.classes() && setup.classes() <= kMaxClasses) {}

void ConfusionCounter::Add(int64_t index, std::span<const float> logits) {
  if (!wanted_ || setup_.eval_collator->HasSkipped(index)) return;
  const int64_t guess = std::ranges::max_element(logits) - logits.begin();
  ++cells_[setup_.EvalLabel(index) * setup_.classes() + guess];
}

absl::StatusOr<std::optional<v1::Confusion>> ConfusionCounter::Total(
    const RankInfo& rank_info, sync::Exchange* exchange) const {
  if (!wanted_) return std::nullopt;
  std::vector<double> own;
  for (const auto& [cell, count] : cells_) {
    own.insert(own.end(), {static_cast<double>(cell), static_cast<double>(count)});
  }
  ASSIGN_OR_RETURN(const auto lists, GatherLists(own, rank_info, exchange));
  std::map<int64_t, int64_t> sums;
  for (const std::vector<double>& list : lists) {
    for (size_t i = 0; i < list.size(); i += 2) {
      sums[static_cast<int64_t>(list[i])] += static_cast<int64_t>(list[i + 1]);
    }
  }
  std::vector<std::pair<int64_t, int64_t>> cells(sums.begin(), sums.end());
  std::ranges::stable_sort(cells, std::greater(), &std::pair<int64_t, int64_t>::second);
  cells.resize(std::min(cells.size(), kMaxCells));

  v1::Confusion confusion;
  const int64_t classes = setup_.classes();
  for (int64_t i = 0; i < classes; ++i) {
    confusion.add_classes(Printable(setup_.ClassName(i).substr(0, 200)));
  }
  for (const auto& [cell, count] : cells) {
    confusion.add_truths(static_cast<int32_t>(cell / classes));
    confusion.add_guesses(static_cast<int32_t>(cell % classes));
    confusion.add_counts(count);
  }
  return confusion;
}

}  // namespace lockstep::train
