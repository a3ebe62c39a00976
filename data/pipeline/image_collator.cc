#include "data/pipeline/image_collator.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/portable_math.h"
#include "base/text.h"
#include "data/image/levels.h"
#include "data/source.h"
#include "data/targets.h"
#include "job/recipe.h"
#include "job/schema.h"

namespace lockstep::data {
namespace {

// Every label is read at the start, and each sample takes four bytes.
constexpr int64_t kMaxBalanced = 100'000'000;

// As torchvision's CutMix draws it.
Box CutBox(const ImageShape& shape, double own_share, RandomStream& random) {
  const auto around = [&](int64_t side) {
    const int64_t centre = random.Below(static_cast<uint32_t>(side));
    const auto reach =
        static_cast<int64_t>(std::sqrt(1 - own_share) / 2 * static_cast<double>(side));
    return Overlap({centre - reach, centre + reach}, {0, side});
  };
  return {around(shape.height), around(shape.width)};
}

}  // namespace

ImageCollator::ImageCollator(const v1::JobSpec& spec, Split split, const Dataset& dataset,
                             Transforms transforms, ops::Schema schema)
    : Collator(spec.data(), split, dataset.size(), std::move(schema)),
      data_(spec.data()),
      loss_(spec.loss()),
      dataset_(dataset),
      transforms_(std::move(transforms)) {}

absl::StatusOr<std::unique_ptr<Collator>> ImageCollator::Create(const v1::JobSpec& spec,
                                                                Split split, const Dataset& dataset,
                                                                Transforms transforms,
                                                                int64_t classes,
                                                                const Targets* targets) {
  const ImageShape shape = transforms.output_shape();
  const bool has_targets = split == Split::kTrain && job::HasSoftTargets(spec) &&
                           job::TaskOf(spec) == job::Task::kClassification;
  const ops::Shape row = dataset.has_masks()  ? ops::Shape{shape.height, shape.width}
                         : targets != nullptr ? ops::Shape{targets->width()}
                         : has_targets        ? ops::Shape{classes}
                                              : ops::Shape();
  std::unique_ptr<ImageCollator> collator(
      new ImageCollator(spec, split, dataset, std::move(transforms),
                        job::ImageSchema({shape.height, shape.width, shape.channels}, row)));
  collator->targets_ = targets;
  if (split == Split::kEval) return collator;
  collator->mixes_ = spec.data().mixup() + spec.data().cutmix() > 0;
  if (const bool draws = spec.data().balanced();
      (draws || spec.loss().balanced()) && dataset.size() > kMaxBalanced) {
    return BadInput(draws ? "data" : "loss", ".balanced: is limited to ",
                    Count(kMaxBalanced, "sample"), ", and the data has ",
                    WithCommas(dataset.size()));
  }
  if (has_targets) {
    RETURN_IF_ERROR(collator->WeighClasses(classes));
  }
  if (spec.data().balanced()) {
    collator->by_class_.resize(dataset.classes());
    for (int32_t i = 0; i < dataset.size(); ++i) collator->by_class_[dataset.Label(i)].push_back(i);
    std::erase(collator->by_class_, std::vector<int32_t>());
  }
  return collator;
}

absl::Status ImageCollator::WeighClasses(int64_t classes) {
  class_weights_.assign(loss_.class_weights().begin(), loss_.class_weights().end());
  if (class_weights_.empty()) class_weights_.assign(classes, 1);
  if (std::ssize(class_weights_) != classes) {
    return BadInput("loss.class_weights: has ", Count(std::ssize(class_weights_), "number"),
                    ", but the model has ", Count(classes, "score"));
  }
  if (!loss_.balanced()) return absl::OkStatus();
  std::vector<double> counts(classes);
  for (int64_t i = 0; i < dataset_.size(); ++i) ++counts[dataset_.Label(i)];
  const double even = static_cast<double>(dataset_.size()) /
                      static_cast<double>(classes - std::ranges::count(counts, 0));
  for (int64_t c = 0; c < classes; ++c) class_weights_[c] = counts[c] > 0 ? even / counts[c] : 1;
  return absl::OkStatus();
}

int64_t ImageCollator::IndexAt(const ShardRequest& request, int64_t place) const {
  if (!by_class_.empty()) {
    RandomStream random(request.info.seed, StreamId(Purpose::kBalance, 0), request.epoch,
                        static_cast<uint32_t>(place));
    const std::vector<int32_t>& samples = by_class_[random.Below(by_class_.size())];
    return samples[random.Below(samples.size())];
  }
  return Collator::IndexAt(request, place);
}

absl::StatusOr<int64_t> ImageCollator::LoadImage(int64_t index, const ShardRequest& request,
                                                 int64_t within, Scratch& scratch) const {
  constexpr int kMaxInARow = 1000;
  for (int tries = 1;; ++tries, index = (index + 1) % dataset_.size()) {
    const absl::Status status =
        transforms_.LoadUnnormalized(dataset_, index, request.info, within, scratch);
    if (status.ok()) return index;
    const bool corrupt = absl::IsDataLoss(status);
    if (corrupt && data_.skip_corrupt() && tries < std::min<int64_t>(kMaxInARow, dataset_.size())) {
      AddSkipped(index);
      continue;
    }
    std::string_view advice = data_.skip_corrupt() ? ", like all that were tried before it"
                                                   : "; remove it, or set data.skip_corrupt";
    if (!corrupt || dataset_.size() == 1) advice = "";
    return BadInput(SourceField(data_), ": ", dataset_.NameOf(index), ": ", status.message(),
                    advice);
  }
}

double ImageCollator::Mix(const ShardRequest& request, std::span<float> images,
                          std::vector<float>& spare) const {
  RandomStream random(request.info.seed, StreamId(Purpose::kMix, 0), request.info.step,
                      request.info.position);
  const bool cuts = data_.cutmix() > 0 && (data_.mixup() == 0 || random.Below(2) == 0);
  double own_share = portable::SymmetricBeta(cuts ? data_.cutmix() : data_.mixup(), random);
  const ImageShape shape = transforms_.output_shape();
  Box box = {{0, shape.height}, {0, shape.width}};
  const float kept = cuts ? 0 : static_cast<float>(own_share);
  if (cuts) {
    box = CutBox(shape, own_share, random);
    own_share = 1 - static_cast<double>(box.rows.size() * box.columns.size()) /
                        static_cast<double>(shape.height * shape.width);
  }
  // Backwards, so that each partner is still unmixed. The first's is the last.
  spare.assign(images.end() - shape.floats(), images.end());
  for (int64_t sample = request.places.size() - 1; sample >= 0; --sample) {
    float* own = &images[sample * shape.floats()];
    const float* partner = sample > 0 ? own - shape.floats() : spare.data();
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
      const int64_t begin = (row * shape.width + box.columns.begin) * shape.channels;
      for (int64_t i = begin; i < begin + box.columns.size() * shape.channels; ++i) {
        own[i] = kept * own[i] + (1 - kept) * partner[i];
      }
    }
  }
  return own_share;
}

void ImageCollator::WriteTargets(const ShardRequest& request, std::span<const int32_t> labels,
                                 double own_share, float* targets) const {
  // For plain labels, PyTorch's mean is over the batch's weights instead of its samples.
  double factor = 1;
  if (!mixes_) {
    double total = 0;
    const Range batch = request.batch_places();
    for (int64_t place = batch.begin; place < batch.end; ++place) {
      total += class_weights_[dataset_.Label(IndexAt(request, place))];
    }
    factor = total > 0 ? request.info.batch_samples / total : 0;
  }
  const double smoothing = loss_.label_smoothing();
  for (size_t i = 0; i < labels.size(); ++i) {
    const int32_t partner = labels[(i + labels.size() - 1) % labels.size()];
    for (int64_t c = 0; c < std::ssize(class_weights_); ++c) {
      const double share = (c == labels[i] ? own_share : 0) + (c == partner ? 1 - own_share : 0);
      const double smoothed =
          (1 - smoothing) * share + smoothing / static_cast<double>(class_weights_.size());
      *targets++ = static_cast<float>(factor * class_weights_[c] * smoothed);
    }
  }
}

void ImageCollator::WriteRows(std::span<const int32_t> labels, double own_share,
                              std::span<float> rows) const {
  const size_t width = targets_->width();
  const auto kept = static_cast<float>(own_share);
  thread_local std::vector<float> partner;
  partner.resize(width);
  for (size_t i = 0; i < labels.size(); ++i) {
    const std::span own = rows.subspan(i * width, width);
    targets_->Read(labels[i], own);
    if (!mixes_) continue;
    targets_->Read(labels[(i + labels.size() - 1) % labels.size()], partner);
    for (size_t c = 0; c < width; ++c) own[c] = kept * own[c] + (1 - kept) * partner[c];
  }
}

absl::Status ImageCollator::LoadSample(const ShardRequest& request, int64_t within,
                                       const ops::MicrobatchLayout& layout,
                                       const Target& target) const {
  ASSIGN_OR_RETURN(const int64_t index, LoadImage(IndexAt(request, request.places.begin + within),
                                                  request, within, target.scratch));
  const int32_t label = dataset_.Label(index);
  std::memcpy(&target.memory[layout.OffsetOf(job::kLabelsField) / 4 + within], &label,
              sizeof label);
  if (!dataset_.has_masks()) return absl::OkStatus();
  const std::vector<float>& mask = target.scratch.mask.pixels;
  std::ranges::copy(mask,
                    &target.memory[layout.OffsetOf(job::kTargetsField) / 4 + within * mask.size()]);
  return absl::OkStatus();
}

absl::Status ImageCollator::Load(const ShardRequest& request, const ops::MicrobatchLayout& layout,
                                 const Target& target) const {
  float* images = &target.memory[layout.OffsetOf(job::kImagesField) / 4];
  for (int64_t i = 0; i < request.places.size(); ++i) {
    RETURN_IF_ERROR(LoadSample(request, i, layout, target));
    RETURN_IF_ERROR(transforms_.Normalize(target.scratch.image));
    images = std::ranges::copy(target.scratch.image.pixels, images).out;
  }
  return absl::OkStatus();
}

// Checking each value costs about as much as normalising it, and is right for any transform.
absl::StatusOr<ops::ByteCoding> ImageCollator::LoadCoded(const ShardRequest& request,
                                                         const ops::MicrobatchLayout& layout,
                                                         const Target& target) const {
  const ImageShape shape = transforms_.output_shape();
  const ops::ByteCoding coding = {layout.OffsetOf(job::kImagesField),
                                  request.places.size() * shape.floats(), shape.channels};
  if (mixes_ || !has_levels_ || coding.saved_bytes() <= 0)
    return Collator::LoadCoded(request, layout, target);
  float* tables = &target.memory[coding.offset / 4];
  auto* levels = reinterpret_cast<uint8_t*>(tables) + coding.table_bytes();
  for (int64_t i = 0; i < request.places.size(); ++i) {
    RETURN_IF_ERROR(LoadSample(request, i, layout, target));
    if (ToLevels(target.scratch.image.pixels, levels + i * shape.floats())) continue;
    has_levels_ = false;
    return Collator::LoadCoded(request, layout, target);
  }
  Image values = AllLevels(shape.channels);
  RETURN_IF_ERROR(transforms_.Normalize(values));
  for (int64_t channel = 0; channel < shape.channels; ++channel) {
    for (int64_t level = 0; level < 256; ++level)
      *tables++ = values.pixels[level * shape.channels + channel];
  }
  return coding;
}

absl::Status ImageCollator::Finish(const ShardRequest& request, const ops::MicrobatchLayout& layout,
                                   const Target& target) const {
  const bool has_rows = !class_weights_.empty() || targets_ != nullptr;
  if (!has_rows && !data_.feed()) return absl::OkStatus();
  const auto field = [&](size_t index) {
    return target.memory.data() + layout.OffsetOf(index) / 4;
  };
  thread_local std::vector<int32_t> labels;
  labels.resize(request.places.size());
  std::memcpy(labels.data(), field(job::kLabelsField), 4 * labels.size());
  if (std::ranges::min(labels) < 0 || std::ranges::max(labels) >= dataset_.classes())
    return BadInput("data.feed: sent a label outside 0 to ", dataset_.classes() - 1);
  if (!has_rows) return absl::OkStatus();
  const std::span images(field(job::kImagesField),
                         labels.size() * layout.ElementsOf(job::kImagesField));
  const double own_share = mixes_ ? Mix(request, images, target.scratch.spare.pixels) : 1;
  if (targets_ != nullptr) {
    WriteRows(labels, own_share, {field(job::kTargetsField), labels.size() * targets_->width()});
  } else {
    WriteTargets(request, labels, own_share, field(job::kTargetsField));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::data
