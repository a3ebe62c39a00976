#include "data/image/transforms.h"

#include <algorithm>
#include <utility>

namespace lockstep::data {
namespace {

bool Has(const v1::DataSpec& spec, bool (v1::Transform::*kind)() const) {
  return std::ranges::any_of(spec.transforms(), kind) ||
         std::ranges::any_of(spec.train_transforms(), kind) ||
         std::ranges::any_of(spec.eval_transforms(), kind);
}

void AddNormalisation(const Preprocessing& usual, int64_t channels, v1::DataSpec& spec) {
  if (Has(spec, &v1::Transform::has_normalize)) return;
  erase_if(*spec.mutable_transforms(), [](const v1::Transform& it) { return it.has_identity(); });
  if (channels == 1 && !Has(spec, &v1::Transform::has_grayscale))
    spec.add_transforms()->mutable_grayscale()->set_num_output_channels(3);
  v1::Normalize& normalize = *spec.add_transforms()->mutable_normalize();
  normalize.mutable_mean()->Assign(usual.mean.begin(), usual.mean.end());
  normalize.mutable_std()->Assign(usual.deviation.begin(), usual.deviation.end());
}

absl::Status ReadMask(const Dataset& dataset, int64_t index, const ImageShape& image, Image& mask) {
  RETURN_IF_ERROR(dataset.ReadMask(index, mask));
  if (mask.shape == ImageShape{image.height, image.width, 1}) return absl::OkStatus();
  return BadInput("is ", image.width, " pixels wide and ", image.height, " high, but its mask is ",
                  mask.shape.width, " wide and ", mask.shape.height, " high");
}

}  // namespace

absl::StatusOr<Transforms> Transforms::Create(const v1::DataSpec& spec, Split split,
                                              ImageShape input) {
  Transforms result;
  result.shape_ = input;
  bool normalized = false;
  const auto append = [&](std::string_view field, const auto& list, auto wanted) -> absl::Status {
    for (int i = 0; i < list.size(); ++i) {
      if (list[i].has_identity() || !wanted(list[i])) continue;
      const std::string path = absl::StrCat("data.", field, ".", i);
      if (normalized && (list[i].has_rand_augment() || list[i].has_trivial_augment()))
        return BadInput(path, ": needs pixels from 0 to 1, so it must come before normalize");
      normalized |= list[i].has_normalize();
      result.ends_with_normalize_ = list[i].has_normalize();
      ASSIGN_OR_RETURN(result.transforms_.emplace_back(),
                       At(path, MakeTransform(list[i], result.shape_)));
      RETURN_IF_ERROR(At("data", CheckWithinLimit(result.shape_)));
    }
    return absl::OkStatus();
  };
  const auto all = [](const v1::Transform&) { return true; };
  const auto erases = [](const v1::Transform& transform) { return transform.has_random_erasing(); };
  const bool training = split == Split::kTrain;
  RETURN_IF_ERROR(training
                      ? append("train_transforms", spec.train_transforms(), std::not_fn(erases))
                      : append("eval_transforms", spec.eval_transforms(), all));
  RETURN_IF_ERROR(append("transforms", spec.transforms(), all));
  if (training) {
    RETURN_IF_ERROR(append("train_transforms", spec.train_transforms(), erases));
  }
  if (!result.shape_.known()) {
    return BadInput("data: the images differ in size, and still do after the transforms for ",
                    training ? "training" : "evaluation",
                    "; add center_crop, or resize to [HEIGHT, WIDTH]");
  }
  RETURN_IF_ERROR(At("data", CheckWithinLimit(result.shape_)));
  return result;
}

absl::Status Transforms::Load(const Dataset& dataset, int64_t index, const ops::ShardInfo& shard,
                              int64_t within, Scratch& scratch) const {
  RETURN_IF_ERROR(LoadUnnormalized(dataset, index, shard, within, scratch));
  return Normalize(scratch.image);
}

absl::Status Transforms::Normalize(Image& image) const {
  if (!ends_with_normalize_) return absl::OkStatus();
  // It uses neither of these.
  Image spare;
  RandomStream random(0, 0, 0, 0);
  return transforms_.back().apply({image, nullptr, spare}, random);
}

absl::Status Transforms::LoadUnnormalized(const Dataset& dataset, int64_t index,
                                          const ops::ShardInfo& shard, int64_t within,
                                          Scratch& scratch) const {
  Image& image = scratch.image;
  bool encoded = false;
  if (!transforms_.empty() && transforms_[0].frame) {
    ASSIGN_OR_RETURN(encoded, dataset.ReadEncoded(index, scratch.file));
  }
  if (encoded) {
    ASSIGN_OR_RETURN(image.shape, ShapeOfImage(scratch.file));
  } else {
    RETURN_IF_ERROR(dataset.Read(index, image));
  }
  Image* mask = dataset.has_masks() ? &scratch.mask : nullptr;
  if (mask != nullptr) {
    RETURN_IF_ERROR(ReadMask(dataset, index, image.shape, *mask));
  }
  for (uint32_t i = 0; i < transforms_.size() - size_t{ends_with_normalize_}; ++i) {
    RandomStream random(shard.seed, StreamId(Purpose::kAugment, i), shard.step,
                        shard.position + static_cast<uint32_t>(within));
    if (transforms_[i].apply) {
      RETURN_IF_ERROR(transforms_[i].apply({image, mask, scratch.spare}, random));
      continue;
    }
    const Framing framing = transforms_[i].frame(image.shape, random);
    RETURN_IF_ERROR(CheckWithinLimit(framing.shape));
    scratch.spare.Resize(framing.shape);
    if (std::exchange(encoded, false)) {
      RETURN_IF_ERROR(DecodeImage(scratch.file, scratch.decoded, framing.box));
      Resample(scratch.decoded, framing.box, framing.filter, scratch.spare);
    } else {
      Resample(image, framing.box, framing.filter, scratch.spare);
    }
    std::swap(image, scratch.spare);
    if (mask == nullptr) continue;
    scratch.spare.Resize({framing.shape.height, framing.shape.width, 1});
    ResampleMask(*mask, framing.box, scratch.spare);
    std::swap(*mask, scratch.spare);
  }
  if (image.shape == shape_) return absl::OkStatus();
  return BadInput("is ", ToString(image.shape), " after its transforms, but the others are ",
                  ToString(shape_), "; add a resize");
}

void FillTransforms(const Preprocessing& usual, int64_t channels, v1::DataSpec& spec) {
  if (!spec.transforms().empty() || Has(spec, &v1::Transform::has_normalize)) return;
  if (spec.train_transforms().empty()) {
    v1::RandomResizedCrop& crop = *spec.add_train_transforms()->mutable_random_resized_crop();
    crop.add_size(usual.size);
    crop.set_interpolation(usual.interpolation);
    spec.add_train_transforms()->mutable_random_horizontal_flip();
  }
  if (spec.eval_transforms().empty()) {
    v1::Resize& resize = *spec.add_eval_transforms()->mutable_resize();
    resize.add_size(static_cast<int32_t>(usual.size / usual.crop_share));
    resize.set_interpolation(usual.interpolation);
    spec.add_eval_transforms()->mutable_center_crop()->add_size(usual.size);
  }
  AddNormalisation(usual, channels, spec);
}

void FillForWeights(const Preprocessing& wanted, int64_t channels, v1::JobSpec& job) {
  v1::DataSpec& spec = *job.mutable_data();
  // A classifier's crop would leave a mask's edges unscored, so only the normalisation is added.
  if (job.task() == "segmentation" && spec.transforms().empty())
    spec.add_transforms()->mutable_identity();
  FillTransforms(wanted, channels, spec);
  AddNormalisation(wanted, channels, spec);
}

}  // namespace lockstep::data
