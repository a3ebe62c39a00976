#include "train/verify/vote.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

namespace lockstep::train {
namespace {

Vote Unsettled(size_t workers) {
  Vote vote = {false, std::vector<size_t>(workers)};
  std::iota(vote.workers.begin(), vote.workers.end(), 0);
  return vote;
}

}  // namespace

std::optional<Vote> CountVotes(std::span<const double> answers) {
  std::map<double, size_t> counts;
  for (const double answer : answers) ++counts[answer];
  if (counts.size() <= 1) return std::nullopt;
  Vote vote = {true};
  for (size_t i = 0; i < answers.size(); ++i) {
    if (2 * counts[answers[i]] <= answers.size()) vote.workers.push_back(i);
  }
  return vote.workers.size() < answers.size() ? vote : Unsettled(answers.size());
}

Vote CountSecondVotes(std::span<const double> first, std::span<const double> second) {
  Vote vote = {true};
  std::set<double> steady;
  for (size_t i = 0; i < first.size(); ++i) {
    if (first[i] == second[i]) {
      steady.insert(first[i]);
    } else {
      vote.workers.push_back(i);
    }
  }
  return steady.size() == 1 ? vote : Unsettled(first.size());
}

}  // namespace lockstep::train
