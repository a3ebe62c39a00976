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
  return which == Tensors::kAll || (which == Tensors::kFrozen) == tensor.frozen;
}

}  // namespace

absl::StatusOr<std::vector<TensorHash>> HashTensors(ops::Backend& backend,
                                                    const model::Program& program,
                                                    const ops::FlatBuffer& row, Tensors which) {
  // A piece stays in the cache, but each takes a round trip to a GPU.
  const int64_t piece = backend.reads_host_memory() ? 1 << 13 : 1 << 20;
  std::vector<float> copy(piece);
  std::vector<TensorHash> hashes;
  hashes.reserve(program.tensors().size());
  for (const model::StateTensor& tensor : program.tensors()) {
    if (!IsAmong(which, tensor)) continue;
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_128bits_reset(&state);
    for (int64_t done = 0, size = ops::Elements(tensor.shape); done < size; done += piece) {
      const std::span values(copy.data(), std::min(piece, size - done));
      RETURN_IF_ERROR(row.Read(backend, tensor.offset + done, values));
      MakeCanonical(values);
      XXH3_128bits_update(&state, values.data(), values.size_bytes());
    }
    const XXH128_hash_t hash = XXH3_128bits_digest(&state);
    hashes.push_back({hash.low64, hash.high64});
  }
  return hashes;
}

}  // namespace lockstep::train
