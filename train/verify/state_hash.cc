#include "train/verify/state_hash.h"

#include <algorithm>
#include <bit>
#include <cfloat>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace lockstep::train {
namespace {

// Branch-free, so that it becomes vector code.
void MakeCanonical(std::span<float> values) {
  constexpr auto kSmallest = std::bit_cast<int32_t>(FLT_MIN);
  constexpr int32_t kInfinity = 0x7F80'0000;
  for (float& value : values) {
    const int32_t size = ops::Magnitude(value);
    const int32_t kept = std::bit_cast<int32_t>(value) & -int32_t{size > kSmallest};
    value = std::bit_cast<float>(kept | -int32_t{size > kInfinity});
  }
}

bool IsAmong(Tensors which, const model::StateTensor& tensor) {
  if (which == Tensors::kTrained) return tensor.trained;
  if (which == Tensors::kBase || which == Tensors::kSaved)
    return (which == Tensors::kBase) == tensor.in_base;
  return which == Tensors::kAll || (which == Tensors::kFrozen) == tensor.frozen;
}

}  // namespace

absl::StatusOr<TensorHash> HashFloats(const ops::Backend& backend, int64_t count,
                                      FloatReader read) {
  // A piece stays in the cache, but each takes a round trip to a GPU.
  const int64_t piece = backend.reads_host_memory() ? 1 << 13 : 1 << 20;
  std::vector<float> copy(std::min(piece, count));
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_128bits_reset(&state);
  for (int64_t done = 0; done < count; done += piece) {
    const std::span values(copy.data(), std::min(piece, count - done));
    RETURN_IF_ERROR(read(done, values));
    MakeCanonical(values);
    XXH3_128bits_update(&state, values.data(), values.size_bytes());
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return TensorHash{hash.low64, hash.high64};
}

absl::StatusOr<std::vector<TensorHash>> HashTensors(const ops::Backend& backend,
                                                    const model::Program& program,
                                                    const model::TensorReader& reader,
                                                    Tensors which) {
  std::vector<TensorHash> hashes;
  hashes.reserve(program.tensors().size());
  for (const model::StateTensor& tensor : program.tensors()) {
    if (!IsAmong(which, tensor)) continue;
    ASSIGN_OR_RETURN(hashes.emplace_back(), HashFloats(backend, ops::Elements(tensor.shape),
                                                       [&](int64_t begin, std::span<float> to) {
                                                         return reader(tensor, begin, to);
                                                       }));
  }
  return hashes;
}

}  // namespace lockstep::train
