#include "data/image/augment/policies.h"

#include <cmath>

#include "data/image/augment/warp.h"
#include "data/image/colour.h"

namespace lockstep::data {
namespace {

// In torchvision's order, which is part of every result.
enum class Operation : uint8_t {
  kIdentity,
  kShearX,
  kShearY,
  kTranslateX,
  kTranslateY,
  kRotate,
  kBrightness,
  kColor,
  kContrast,
  kSharpness,
  kPosterize,
  kSolarize,
  kAutoContrast,
  kEqualize,
};

// What the highest magnitude does.
struct Limits {
  double shear;
  double columns;
  double rows;
  double degrees;
  double enhancement;
  double lost_bits;
};

template <class Spec>
void ApplyAnyOperation(const Spec& spec, const Limits& limits, int64_t magnitude,
                       const Sample& sample, RandomStream& random) {
  using enum Operation;
  const auto operation = static_cast<Operation>(random.Below(static_cast<uint32_t>(kEqualize) + 1));
  const double sign = random.Below(2) == 0 ? -1 : 1;
  const auto part = [&](double limit) {
    return limit * static_cast<double>(magnitude) / (spec.num_magnitude_bins() - 1);
  };
  const auto warp = [&](const Affine& source) {
    Sampling sampling = {.bilinear = spec.interpolation() == "bilinear"};
    if (spec.fill() != 0) sampling.fill = static_cast<float>(spec.fill());
    Warp(source, sampling, sample);
  };
  const auto factor = static_cast<float>(1 + sign * part(limits.enhancement));
  Image& image = sample.image;
  switch (operation) {
    case kIdentity:
      return;
    case kShearX:
      return warp({.x_by_y = sign * part(limits.shear)});
    case kShearY:
      return warp({.y_by_x = sign * part(limits.shear)});
    case kTranslateX:
      return warp({.x_shift = sign * std::trunc(part(limits.columns))});
    case kTranslateY:
      return warp({.y_shift = sign * std::trunc(part(limits.rows))});
    case kRotate:
      return warp(Affine::Rotation(sign * part(limits.degrees), image.shape));
    case kBrightness:
      return AdjustBrightness(factor, image);
    case kColor:
      return AdjustSaturation(factor, image);
    case kContrast:
      return AdjustContrast(factor, image);
    case kSharpness:
      return AdjustSharpness(factor, image, sample.spare);
    case kPosterize:
      return Posterize(static_cast<int>(std::lrint(8 - part(limits.lost_bits))), image);
    case kSolarize:
      return Solarize(static_cast<float>(1 - part(1)), image);
    case kAutoContrast:
      return AutoContrast(image);
    case kEqualize:
      return Equalize(image);
  }
}

}  // namespace

void Augment(const v1::RandAugment& spec, const Sample& sample, RandomStream& random) {
  const Limits limits = {.shear = 0.3,
                         .columns = 150 * static_cast<double>(sample.image.shape.width) / 331,
                         .rows = 150 * static_cast<double>(sample.image.shape.height) / 331,
                         .degrees = 30,
                         .enhancement = 0.9,
                         .lost_bits = 4};
  for (int i = 0; i < spec.num_ops(); ++i)
    ApplyAnyOperation(spec, limits, spec.magnitude(), sample, random);
}

void Augment(const v1::TrivialAugment& spec, const Sample& sample, RandomStream& random) {
  constexpr Limits kWide = {.shear = 0.99,
                            .columns = 32,
                            .rows = 32,
                            .degrees = 135,
                            .enhancement = 0.99,
                            .lost_bits = 6};
  ApplyAnyOperation(spec, kWide, random.Below(spec.num_magnitude_bins()), sample, random);
}

}  // namespace lockstep::data
