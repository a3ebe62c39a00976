#pragma once

#include <optional>
#include <span>
#include <vector>

namespace lockstep::train {

// What some workers' answers to one question say of them. It numbers them as the answers are.
struct Vote {
  // Whether `workers` are wrong, or only may be.
  bool settled;
  std::vector<size_t> workers;
};

// Nothing if all agree. Otherwise more than half of them overrule the rest.
std::optional<Vote> CountVotes(std::span<const double> answers);

// For workers that had no majority, and have all answered again. Those who contradict themselves
// are wrong, if that leaves some who agree.
Vote CountSecondVotes(std::span<const double> first, std::span<const double> second);

}  // namespace lockstep::train
