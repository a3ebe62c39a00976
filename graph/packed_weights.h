#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "ops/core/backend.h"

namespace lockstep::graph {

// The state's weights as a back end's products read them. All plans and lanes share these, so a
// weight is rounded and packed once a step, however many shards there are.
class PackedWeights {
 public:
  // The state's bytes from `constant_from` on never change once they have been packed.
  explicit PackedWeights(ops::Backend& backend, int64_t constant_from = INT64_MAX)
      : backend_(backend), constant_from_(constant_from) {}

  // Where Refresh will leave the weight that is this many bytes into the state.
  absl::StatusOr<ops::Address> Add(int64_t offset, const ops::WeightPacker& packer);
  // Packs them all. The state must always be the same one.
  absl::Status Refresh(ops::Address state);

  int64_t bytes() const { return bytes_; }

 private:
  struct Packed {
    std::shared_ptr<const ops::Kernel> kernel;
    std::unique_ptr<ops::Buffer> memory;
    bool is_final = false;
  };

  ops::Backend& backend_;
  const int64_t constant_from_;
  // By offset and layout.
  std::map<std::pair<int64_t, std::string>, Packed> weights_;
  int64_t bytes_ = 0;
  std::unique_ptr<ops::Recording> recording_;
};

}  // namespace lockstep::graph
