#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/random.h"
#include "graph/plan.h"
#include "train/execute/model_state.h"

namespace lockstep::train {

// Continues one text with a causal model. Each layer's keys and values stay in a cache, so that a
// new token costs one row of work.
class Generator {
 public:
  // For up to `capacity` tokens. The program, the back end and the state must outlive it.
  Generator(const model::Program& program, ops::Backend& backend, const ModelState& state,
            int64_t capacity)
      : program_(program), backend_(backend), state_(state), capacity_(capacity) {}

  // Adds at least one token to the text, and returns the logits of the next.
  absl::StatusOr<std::vector<float>> Append(std::span<const int32_t> tokens);

 private:
  struct Compiled {
    graph::Plan plan;
    std::unique_ptr<ops::Buffer> arena;
    std::unique_ptr<ops::Buffer> microbatch;
  };

  absl::StatusOr<const Compiled*> PlanFor(int32_t tokens);
  absl::Status Run(std::span<const int32_t> tokens);

  const model::Program& program_;
  ops::Backend& backend_;
  const ModelState& state_;
  const int64_t capacity_;
  // By the number of tokens.
  std::map<int32_t, Compiled> plans_;
  // The caches, and then room for the logits wherever they come to lie.
  std::unique_ptr<ops::Buffer> cache_;
  int64_t cache_bytes_ = 0;
  int64_t row_bytes_ = 0;
  std::vector<float> logits_;
  int32_t length_ = 0;
};

// Draws from the softmax of logits / temperature. At 0 it takes the first of the largest.
int32_t ChooseToken(std::span<const float> logits, double temperature, RandomStream& random);

}  // namespace lockstep::train
