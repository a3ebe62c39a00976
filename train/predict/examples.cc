#include "train/predict/examples.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "data/image/contact_sheet.h"
#include "data/text/token_set.h"
#include "job/schema.h"
#include "train/predict/answer.h"

namespace lockstep::train {
namespace {

constexpr int64_t kExamples = 8;
constexpr size_t kLongestText = 600;

std::string Short(std::string_view text) { return Printable(text.substr(0, kLongestText)); }

data::Rgb ColourOf(float number) {
  if (number < 0) return {128, 128, 128};
  if (number == 0) return {0, 0, 0};
  // Neighbouring classes lie far apart in each channel.
  const auto index = static_cast<uint32_t>(number);
  return {static_cast<uint8_t>(64 + index * 167 % 192),
          static_cast<uint8_t>(64 + index * 101 % 192),
          static_cast<uint8_t>(64 + (index - 1) * 139 % 192)};
}

data::ImageShape ShapeIn(const data::Collator& collator) {
  const ops::Shape& shape = collator.schema()[job::kImagesField].shape;
  return {shape[0], shape[1], shape[2]};
}

}  // namespace

void ExampleCollector::Start(Range samples) {
  predictions_.Clear();
  // The samples of one class often come together.
  stride_ = CeilDiv(samples.size(), kExamples);
}

absl::Status ExampleCollector::Illustrate(int64_t index, v1::Prediction& prediction) const {
  if (const auto& tokens = setup_.splits.eval_tokens) {
    ASSIGN_OR_RETURN(const data::TokenSet::Entry entry, tokens->EntryOf(index));
    ASSIGN_OR_RETURN(const std::vector<uint32_t> own, tokens->TokensOf(entry));
    std::string text;
    for (const uint32_t token : std::span(own).first(std::min(own.size(), kLongestText))) {
      if (std::cmp_less(token, tokens->manifest().pieces_size()))
        text += tokens->manifest().pieces(static_cast<int>(token));
    }
    prediction.set_text(Short(text));
    return absl::OkStatus();
  }
  prediction.set_text(Short(setup_.splits.eval->TextOf(index)));
  const data::Collator& collator = *setup_.eval_collator;
  const data::ImageShape shape = ShapeIn(collator);
  if (shape.height * shape.width == 1) return absl::OkStatus();
  std::vector<float> memory;
  data::Scratch scratch;
  const ops::ShardInfo info = {.seed = setup_.spec.seed(),
                               .position = static_cast<uint32_t>(index),
                               .batch_samples = 1,
                               .batch_position = static_cast<uint32_t>(index)};
  RETURN_IF_ERROR(collator.Fill({info, {index, index + 1}}, {memory, scratch}).status());
  ASSIGN_OR_RETURN(*prediction.mutable_picture(), data::Thumbnail(scratch.image.pixels, shape));
  return absl::OkStatus();
}

absl::Status ExampleCollector::Add(int64_t index, std::span<const float> outputs) {
  if (stride_ == 0 || index % stride_ != 0 || setup_.eval_collator->HasSkipped(index))
    return absl::OkStatus();
  v1::Prediction& prediction = *predictions_.add_samples();
  prediction.set_name(Short(Path(setup_.eval_collator->NameOf(index)).filename().native()));
  RETURN_IF_ERROR(Illustrate(index, prediction));
  if (setup_.task() != job::Task::kSegmentation) {
    prediction.set_predicted(Short(Answer::From(setup_, outputs).ToString(setup_)));
    prediction.set_truth(Short(TruthOf(setup_, index)));
    return absl::OkStatus();
  }
  const auto draw = [&](std::span<const float> mask) {
    return data::Thumbnail(ShapeIn(*setup_.eval_collator),
                           [&](int64_t pixel) { return ColourOf(mask[pixel]); });
  };
  ASSIGN_OR_RETURN(*prediction.mutable_predicted_mask(), draw(outputs));
  ASSIGN_OR_RETURN(*prediction.mutable_true_mask(), draw(outputs.last(outputs.size() / 2)));
  return absl::OkStatus();
}

}  // namespace lockstep::train
