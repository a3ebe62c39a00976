#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <tuple>

#include "graph/graph.h"
#include "ops/core/backend.h"

namespace lockstep::graph {

// The state's weights as a back end's products read them. All plans and lanes share these, so a
// weight is rounded and packed once a step, however many shards there are.
class PackedWeights {
 public:
  explicit PackedWeights(ops::Backend& backend) : backend_(backend) {}

  // Where Refresh will leave a weight of the state or of the base.
  absl::StatusOr<ops::Address> Add(Place place, const ops::WeightPacker& packer);
  // Packs them all, but those of the base only once. The addresses must always be the same.
  absl::Status Refresh(ops::Address state, std::span<const ops::Address> base);

  int64_t bytes() const { return bytes_; }

 private:
  struct Packed {
    std::shared_ptr<const ops::Kernel> kernel;
    std::unique_ptr<ops::Buffer> memory;
    bool is_final = false;
  };

  ops::Backend& backend_;
  // By place and layout.
  std::map<std::tuple<Space, int64_t, std::string>, Packed> weights_;
  int64_t bytes_ = 0;
  std::unique_ptr<ops::Recording> recording_;
};

}  // namespace lockstep::graph
