#include "job/shard_size.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/match.h>

#include "base/math.h"
#include "job/recipe.h"

namespace lockstep::job {
namespace {

constexpr int64_t kGpuShardSize = 128;
constexpr int64_t kUsualPixels = int64_t{224} * 224;

// BatchNorm learns poorly from a shard of a few samples, so the last is nearly as full as the rest.
int32_t EvenShardSize(int64_t batch, int64_t most) {
  if (batch <= most) return static_cast<int32_t>(most);
  for (int64_t shards = CeilDiv(batch, most);; ++shards) {
    const int64_t size = CeilDiv(batch, shards);
    if (batch % size == 0 || 4 * (batch % size) >= 3 * size) return static_cast<int32_t>(size);
  }
}

int64_t ImagesOnGpu(int64_t pixels) {
  return std::clamp<int64_t>(kGpuShardSize * kUsualPixels / std::max<int64_t>(1, pixels),
                             kUsualShardSize, kGpuShardSize);
}

// Of a training image, as far as the job says.
int64_t StatedPixels(const v1::DataSpec& data) {
  int64_t pixels = kUsualPixels;
  const auto take = [&](const auto& size) {
    if (!size.empty()) pixels = int64_t{size[0]} * size[size.size() - 1];
  };
  if (const auto& shape = data.synthetic().shape(); shape.size() == 3)
    pixels = int64_t{shape[1]} * shape[2];
  for (const auto* transforms : {&data.train_transforms(), &data.transforms()}) {
    for (const v1::Transform& transform : *transforms) {
      take(transform.resize().size());
      take(transform.center_crop().size());
      take(transform.random_resized_crop().size());
      take(transform.random_crop().size());
    }
  }
  return pixels;
}

bool Has16BitActivations(const v1::JobSpec& spec) {
  const ops::DType type = PrecisionOf(spec).activations;
  return type == ops::DType::kBf16 || type == ops::DType::kF16;
}

// Products are efficient from so many on. In 32 bits a GPU's attention keeps its scores in memory.
int64_t TokensInShard(const v1::JobSpec& spec) {
  if (!AsksForGpu(spec)) return 512;
  return Has16BitActivations(spec) ? 8192 : 1024;
}

}  // namespace

bool AsksForGpu(const v1::JobSpec& spec) {
  return absl::StartsWithIgnoreCase(spec.device(), "cuda");
}

int32_t DefaultShardSize(const v1::JobSpec& spec) {
  return EvenShardSize(spec.batch_size(),
                       AsksForGpu(spec) ? ImagesOnGpu(StatedPixels(spec.data())) : kUsualShardSize);
}

int32_t TextShardSize(const v1::JobSpec& spec, double mean_tokens, int64_t most_tokens) {
  const v1::Transformer& model = spec.model().transformer();
  // A large model's activations must still fit: in 2 GiB, or in 8 GiB of a GPU.
  const double room = AsksForGpu(spec) ? 0x1p33 : 0x1p31;
  const double token_bytes = (AsksForGpu(spec) && Has16BitActivations(spec) ? 2. : 4.) *
                             model.num_hidden_layers() *
                             (6. * model.hidden_size() + 2. * model.intermediate_size());
  const double efficient =
      std::ceil(static_cast<double>(TokensInShard(spec)) / std::max(1., mean_tokens));
  const double fitting = std::floor(room / token_bytes / static_cast<double>(most_tokens));
  const auto most = static_cast<int64_t>(std::max(1., std::min(efficient, fitting)));
  return static_cast<int32_t>(CeilDiv(spec.batch_size(), CeilDiv(spec.batch_size(), most)));
}

int32_t RecordShardSize(const v1::JobSpec& spec, int64_t integers, int64_t floats) {
  // Beside images, many integers are a mask and not tokens.
  const int64_t tokens = floats > integers ? 1 : std::max<int64_t>(1, integers);
  return EvenShardSize(spec.batch_size(),
                       std::min(ImagesOnGpu(floats / 3), CeilDiv(TokensInShard(spec), tokens)));
}

}  // namespace lockstep::job
