#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "train/execute/lanes.h"

namespace lockstep::train {

// Of the finite values, apart from the two counts.
struct Statistics {
  void Add(std::span<const float> values);
  double mean() const;
  double deviation() const;

  int64_t count = 0;
  int64_t not_finite = 0;
  int64_t zeros = 0;
  double lowest = std::numeric_limits<double>::infinity();
  double highest = -std::numeric_limits<double>::infinity();
  double sum = 0;
  double squares = 0;
};

// What one step computes on its way, over all its shards.
struct Inspection {
  // The first output of an operator.
  struct Output {
    std::string layer;
    std::string name;
    bool backward = false;
    // For the first shard.
    ops::Shape shape;
    Statistics values;
  };

  // The earliest output that is not finite, and the first shard in which it is not.
  struct Fault {
    size_t output;
    int64_t shard;
  };

  // In the order in which they run, after the input.
  std::vector<Output> outputs;
  std::optional<Fault> fault;
  // By shard.
  std::vector<std::vector<std::string>> sample_names;
  // The first few of the batch, as the model gets them.
  std::vector<float> images;
};

// "conv2d of layer 3".
std::string Describe(const Inspection::Output& output);

// Runs a step, counted from 0, one operator at a time on the lanes' state, which it leaves as it
// is.
absl::StatusOr<Inspection> Inspect(const Setup& setup, Lanes& lanes, int64_t step);

}  // namespace lockstep::train
