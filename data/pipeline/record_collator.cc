#include "data/pipeline/record_collator.h"

namespace lockstep::data {

ops::Lengths RecordCollator::LengthsOf(const ShardRequest& request) const {
  if (longest() == ops::Lengths()) return {};
  const std::pair batch = {request.epoch, request.batch_places()};
  const std::scoped_lock lock(latest_mutex_);
  if (std::exchange(latest_, batch) != batch)
    latest_lengths_ = records_->LengthsOf(IndicesAt(request, batch.second));
  return latest_lengths_;
}

absl::Status RecordCollator::Load(const ShardRequest& request, const ops::MicrobatchLayout& layout,
                                  const Target& target) const {
  for (int64_t i = 0; i < request.places.size(); ++i) {
    const int64_t index = IndexAt(request, request.places.begin + i);
    for (size_t field = 0; field < schema().size(); ++field) {
      const int64_t size = layout.ElementsOf(field);
      const std::span own =
          std::span(target.memory).subspan(layout.OffsetOf(field) / 4 + i * size, size);
      RETURN_IF_ERROR(At("data.path", records_->Read(field, index, own)));
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep::data
