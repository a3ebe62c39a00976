#include "graph/packed_weights.h"

namespace lockstep::graph {

absl::StatusOr<ops::Address> PackedWeights::Add(Place place, const ops::WeightPacker& packer) {
  const std::tuple key(place.space, place.offset, packer.layout);
  if (!weights_.contains(key)) {
    ASSIGN_OR_RETURN(auto memory, backend_.Allocate(packer.bytes));
    weights_.emplace(key, Packed{packer.kernel, std::move(memory)});
    bytes_ += packer.bytes;
    recording_.reset();
  }
  return weights_.at(key).memory->address();
}

absl::Status PackedWeights::Refresh(ops::Address state, std::span<const ops::Address> base) {
  if (weights_.empty()) return absl::OkStatus();
  if (!recording_) {
    // One branch, since a weight has tiles for all threads, and the sizes are very uneven.
    ops::Branch changing;
    ops::Branch constant;
    for (auto& [key, packed] : weights_) {
      if (packed.is_final) continue;
      const auto& [space, offset, layout] = key;
      packed.is_final = space == Space::kBase;
      const ops::Address weight = packed.is_final ? base[offset] : state + offset;
      (packed.is_final ? constant : changing)
          .push_back({packed.kernel.get(), {{weight}, {packed.memory->address()}}});
    }
    ASSIGN_OR_RETURN(const auto once, backend_.Record({{std::move(constant)}}));
    RETURN_IF_ERROR(once->Replay());
    ASSIGN_OR_RETURN(recording_, backend_.Record({{std::move(changing)}}));
  }
  return recording_->ReplayOrTrace();
}

}  // namespace lockstep::graph
