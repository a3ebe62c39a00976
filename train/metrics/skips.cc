#include "train/metrics/skips.h"

#include <ranges>
#include <set>

#include "train/execute/gather.h"

namespace lockstep::train {
namespace {

// A job that evaluates on its training set has each image once.
int64_t FirstOfEvaluation(const Setup& setup) {
  return setup.splits.eval == setup.splits.train ? 0 : setup.train_collator->size();
}

}  // namespace

std::vector<int64_t> SkippedImages(const Setup& setup) {
  std::set<int64_t> numbers = setup.train_collator->skipped();
  for (const int64_t index : setup.eval_collator->skipped())
    numbers.insert(FirstOfEvaluation(setup) + index);
  return {numbers.begin(), numbers.end()};
}

void AddSkippedImage(const Setup& setup, int64_t number) {
  const int64_t beyond = number - setup.train_collator->size();
  if (number >= 0 && beyond < 0) setup.train_collator->AddSkipped(number);
  if (beyond >= 0 && beyond < setup.eval_collator->size()) setup.eval_collator->AddSkipped(beyond);
}

absl::StatusOr<std::vector<int64_t>> ShareSkippedImages(const Setup& setup,
                                                        const RankInfo& rank_info,
                                                        sync::Exchange* exchange) {
  std::vector<int64_t> own = SkippedImages(setup);
  if (exchange == nullptr || !setup.spec.data().skip_corrupt()) return own;
  ASSIGN_OR_RETURN(const auto all,
                   GatherLists(std::vector<double>(own.begin(), own.end()), rank_info, exchange));
  for (const double number : all | std::views::join)
    AddSkippedImage(setup, static_cast<int64_t>(number));
  return SkippedImages(setup);
}

std::string DescribeSkippedImages(const Setup& setup, const std::vector<int64_t>& numbers) {
  constexpr size_t kNamed = 5;
  std::string text =
      absl::StrCat("warning: skipped ", Count(std::ssize(numbers), "corrupt image"), ":");
  for (const int64_t number : numbers | std::views::take(kNamed)) {
    const int64_t beyond = number - setup.train_collator->size();
    absl::StrAppend(
        &text, " ",
        beyond < 0 ? setup.train_collator->NameOf(number) : setup.eval_collator->NameOf(beyond));
  }
  return numbers.size() > kNamed ? text + " and more" : text;
}

}  // namespace lockstep::train
