#include "data/image/transform.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <utility>

#include "base/portable_math.h"
#include "base/text.h"
#include "data/image/augment/policies.h"
#include "data/image/augment/warp.h"
#include "data/image/colour.h"

namespace lockstep::data {
namespace {

using Sizes = google::protobuf::RepeatedField<int32_t>;
using Numbers = google::protobuf::RepeatedField<double>;
using TransformOr = absl::StatusOr<Transform>;

ImageShape WithSides(const Sizes& size, const ImageShape& shape) {
  return {size[0], size[size.size() - 1], shape.channels};
}

Filter FilterOf(const std::string& name) {
  return name == "bicubic" ? Filter::kBicubic : Filter::kBilinear;
}

// To even on a tie, as Python does.
int64_t Rounded(double value) { return std::llrint(value); }

absl::Status CheckOrdered(std::string_view field, const Numbers& range) {
  if (range[0] <= range[range.size() - 1]) return absl::OkStatus();
  return BadInput(field, " must have its smaller number first");
}

// A transform that cannot fail.
template <class Body>
Transform Always(Body body) {
  return {.apply = [body = std::move(body)](const Sample& sample, RandomStream& random) {
    body(sample, random);
    return absl::OkStatus();
  }};
}

// Cuts out `box`, which is `fill` wherever it reaches past the image.
absl::Status Cut(const Box& box, float fill, Image& image, Image& spare) {
  const int64_t channels = image.shape.channels;
  const ImageShape shape = {box.rows.size(), box.columns.size(), channels};
  RETURN_IF_ERROR(CheckWithinLimit(shape));
  spare.Resize(shape);
  const Range rows = Overlap(box.rows, {0, image.shape.height});
  const Range columns = Overlap(box.columns, {0, image.shape.width});
  if (rows != box.rows || columns != box.columns) std::ranges::fill(spare.pixels, fill);
  for (int64_t row = rows.begin; row < rows.end && columns.size() > 0; ++row) {
    std::copy_n(
        &image.pixels[(row * image.shape.width + columns.begin) * channels],
        columns.size() * channels,
        &spare.pixels[((row - box.rows.begin) * shape.width + columns.begin - box.columns.begin) *
                      channels]);
  }
  std::swap(image, spare);
  return absl::OkStatus();
}

absl::Status Cut(const Box& box, float fill, const Sample& sample) {
  RETURN_IF_ERROR(Cut(box, fill, sample.image, sample.spare));
  if (sample.mask == nullptr) return absl::OkStatus();
  return Cut(box, kIgnoredPixel, *sample.mask, sample.spare);
}

// The sides are in torchvision's order: left, top, right, bottom.
Box Padded(const Sizes& padding, const ImageShape& shape) {
  const auto side = [&](int index) -> int64_t { return padding[index % padding.size()]; };
  return {{-side(1), shape.height + side(3)}, {-side(0), shape.width + side(2)}};
}

Range Somewhere(Range room, int64_t length, RandomStream& random) {
  const int64_t begin = room.begin + random.Below(static_cast<uint32_t>(room.size() - length + 1));
  return {begin, begin + length};
}

// Two sides, from a share of the image's area and a ratio that is even in its logarithm.
std::pair<int64_t, int64_t> DrawSides(const Numbers& scale, const Numbers& ratio,
                                      const ImageShape& shape, RandomStream& random) {
  const auto between = [&](double low, double high) {
    return low + (high - low) * random.Uniform();
  };
  const double area = static_cast<double>(shape.height * shape.width) * between(scale[0], scale[1]);
  const double aspect = portable::Exp(between(portable::Log(ratio[0]), portable::Log(ratio[1])));
  return {Rounded(std::sqrt(area * aspect)), Rounded(std::sqrt(area / aspect))};
}

constexpr int kAttempts = 10;

TransformOr Make(const v1::Normalize& spec, ImageShape& shape) {
  for (const int given : {spec.mean_size(), spec.std_size()}) {
    if (given == 1 || given == shape.channels) continue;
    return BadInput("normalize has ", given, " numbers, but the images have ",
                    Count(shape.channels, "channel"));
  }
  // Repeated over several pixels, so that the loop below is one that compilers vectorise.
  const auto repeated = [&](const Numbers& values) {
    std::vector<float> run(RoundUp(256, shape.channels));
    for (size_t i = 0; i < run.size(); ++i) {
      run[i] = static_cast<float>(values[static_cast<int>(i % values.size())]);
    }
    return run;
  };
  return Always([mean = repeated(spec.mean()), deviation = repeated(spec.std())](
                    const Sample& sample, RandomStream&) {
    Image& image = sample.image;
    for (size_t start = 0; start < image.pixels.size(); start += mean.size()) {
      float* run = &image.pixels[start];
      const size_t length = std::min(mean.size(), image.pixels.size() - start);
      for (size_t i = 0; i < length; ++i) run[i] = (run[i] - mean[i]) / deviation[i];
    }
  });
}

TransformOr Make(const v1::Pad& spec, ImageShape& shape) {
  if (spec.padding_size() == 3) return BadInput("pad takes 1, 2 or 4 numbers, but has 3");
  const Box box = Padded(spec.padding(), shape);
  if (shape.known()) shape = {box.rows.size(), box.columns.size(), shape.channels};
  return Transform{.apply = [spec](const Sample& sample, RandomStream&) {
    return Cut(Padded(spec.padding(), sample.image.shape), static_cast<float>(spec.fill()), sample);
  }};
}

TransformOr Make(const v1::Resize& spec, ImageShape& shape) {
  const auto resized = [size = spec.size()](const ImageShape& from) -> ImageShape {
    if (size.size() == 2) return WithSides(size, from);
    if (!from.known()) return from;
    const int64_t shorter = std::min(from.height, from.width);
    return {size[0] * from.height / shorter, size[0] * from.width / shorter, from.channels};
  };
  shape = resized(shape);
  return Transform{.frame = [resized, filter = FilterOf(spec.interpolation())](
                                const ImageShape& from, RandomStream&) {
    return Framing{{{0, from.height}, {0, from.width}}, resized(from), filter};
  }};
}

TransformOr Make(const v1::CenterCrop& spec, ImageShape& shape) {
  shape = WithSides(spec.size(), shape);
  return Transform{.apply = [to = shape](const Sample& sample, RandomStream&) {
    const auto middle = [](int64_t whole, int64_t part) {
      const int64_t begin =
          part > whole ? (whole - part) / 2 : Rounded(static_cast<double>(whole - part) / 2);
      return Range{begin, begin + part};
    };
    const ImageShape& from = sample.image.shape;
    return Cut({middle(from.height, to.height), middle(from.width, to.width)}, 0, sample);
  }};
}

Box RandomBox(const v1::RandomResizedCrop& spec, const ImageShape& from, RandomStream& random) {
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto [width, height] = DrawSides(spec.scale(), spec.ratio(), from, random);
    if (width < 1 || height < 1 || width > from.width || height > from.height) continue;
    return {Somewhere({0, from.height}, height, random), Somewhere({0, from.width}, width, random)};
  }
  const auto middle = [](int64_t whole, double longest) {
    const int64_t part = std::clamp<int64_t>(Rounded(longest), 1, whole);
    return Range{(whole - part) / 2, (whole - part) / 2 + part};
  };
  return {middle(from.height, static_cast<double>(from.width) / spec.ratio(0)),
          middle(from.width, static_cast<double>(from.height) * spec.ratio(1))};
}

TransformOr Make(const v1::RandomResizedCrop& spec, ImageShape& shape) {
  RETURN_IF_ERROR(CheckOrdered("scale", spec.scale()));
  RETURN_IF_ERROR(CheckOrdered("ratio", spec.ratio()));
  shape = WithSides(spec.size(), shape);
  return Transform{.frame = [spec, to = shape](const ImageShape& from, RandomStream& random) {
    return Framing{RandomBox(spec, from, random), to, FilterOf(spec.interpolation())};
  }};
}

TransformOr Make(const v1::RandomCrop& spec, ImageShape& shape) {
  if (spec.padding_size() == 3) return BadInput("padding takes 1, 2 or 4 numbers, but has 3");
  const ImageShape to = WithSides(spec.size(), shape);
  const auto room_in = [spec, to](const ImageShape& from) -> absl::StatusOr<Box> {
    const Box padded = Padded(spec.padding(), from);
    const int64_t rows = std::max<int64_t>(0, to.height - padded.rows.size());
    const int64_t columns = std::max<int64_t>(0, to.width - padded.columns.size());
    if (rows + columns > 0 && !spec.pad_if_needed()) {
      return BadInput("random_crop to ", ToString(to), " does not fit an image of ", ToString(from),
                      "; resize it first, or set pad_if_needed");
    }
    return Box{{padded.rows.begin - rows, padded.rows.end + rows},
               {padded.columns.begin - columns, padded.columns.end + columns}};
  };
  if (shape.known()) {
    RETURN_IF_ERROR(room_in(shape).status());
  }
  shape = to;
  const auto fill = static_cast<float>(spec.fill());
  return Transform{.apply = [=](const Sample& sample, RandomStream& random) -> absl::Status {
    ASSIGN_OR_RETURN(const Box room, room_in(sample.image.shape));
    return Cut({Somewhere(room.rows, to.height, random), Somewhere(room.columns, to.width, random)},
               fill, sample);
  }};
}

void FlipHorizontally(Image& image) {
  const int64_t channels = image.shape.channels;
  for (int64_t row = 0; row < image.shape.height; ++row) {
    float* left = &image.pixels[row * image.shape.width * channels];
    for (float* right = left + (image.shape.width - 1) * channels; left < right;
         left += channels, right -= channels) {
      if (channels == 3) {
        std::swap_ranges(left, left + 3, right);
      } else {
        std::swap_ranges(left, left + channels, right);
      }
    }
  }
}

void FlipVertically(Image& image) {
  const int64_t stride = image.shape.width * image.shape.channels;
  float* top = image.pixels.data();
  for (float* bottom = top + (image.shape.height - 1) * stride; top < bottom;
       top += stride, bottom -= stride) {
    std::swap_ranges(top, top + stride, bottom);
  }
}

Transform RandomFlip(double p, void (*flip)(Image&)) {
  return Always([p, flip](const Sample& sample, RandomStream& random) {
    if (random.Uniform() >= p) return;
    flip(sample.image);
    if (sample.mask != nullptr) flip(*sample.mask);
  });
}

TransformOr Make(const v1::RandomRotation& spec, ImageShape& /*shape*/) {
  RETURN_IF_ERROR(CheckOrdered("degrees", spec.degrees()));
  const double high = *spec.degrees().rbegin();
  const double low = spec.degrees_size() == 2 ? spec.degrees(0) : -high;
  if (low > high) return BadInput("degrees cannot be negative, unless it is a range");
  const Sampling sampling = {spec.interpolation() == "bilinear", static_cast<float>(spec.fill())};
  return Always([=](const Sample& sample, RandomStream& random) {
    const double degrees = low + (high - low) * random.Uniform();
    Warp(Affine::Rotation(degrees, sample.image.shape), sampling, sample);
  });
}

absl::Status CheckGreyOrColour(int64_t channels) {
  if (channels == 1 || channels == 3) return absl::OkStatus();
  return BadInput("needs 1 or 3 channels, not ", channels);
}

TransformOr Make(const v1::Grayscale& spec, ImageShape& shape) {
  RETURN_IF_ERROR(CheckGreyOrColour(std::exchange(shape.channels, spec.num_output_channels())));
  RETURN_IF_ERROR(CheckGreyOrColour(shape.channels));
  return Always([channels = shape.channels](const Sample& sample, RandomStream&) {
    ToGrey(sample.image, channels, sample.spare);
    std::swap(sample.image, sample.spare);
  });
}

TransformOr Make(const v1::ColorJitter& spec, ImageShape& shape) {
  RETURN_IF_ERROR(CheckGreyOrColour(shape.channels));
  struct Adjustment {
    void (*adjust)(float, Image&);
    float low;
    float high;
  };
  std::vector<Adjustment> adjustments;
  for (const auto& [given, neutral, adjust] :
       {std::tuple{&spec.brightness(), 1.0, &AdjustBrightness},
        {&spec.contrast(), 1.0, &AdjustContrast},
        {&spec.saturation(), 1.0, &AdjustSaturation},
        {&spec.hue(), 0.0, &AdjustHue}}) {
    const bool is_range = given->size() == 2;
    const double low = is_range ? given->Get(0) : std::max(neutral - 1, neutral - given->Get(0));
    const double high = is_range ? given->Get(1) : neutral + given->Get(0);
    if (low > high) return BadInput("a range must have its smaller number first");
    if (low == neutral && high == neutral) continue;
    adjustments.push_back({adjust, static_cast<float>(low), static_cast<float>(high)});
  }
  return Always([adjustments](const Sample& sample, RandomStream& random) {
    std::array<uint32_t, 4> order = {0, 1, 2, 3};
    for (auto left = static_cast<uint32_t>(adjustments.size()); left > 0; --left) {
      const Adjustment& next =
          adjustments[std::exchange(order[random.Below(left)], order[left - 1])];
      next.adjust(random.Uniform(next.low, next.high), sample.image);
    }
  });
}

TransformOr Make(const v1::RandAugment& spec, ImageShape& shape) {
  RETURN_IF_ERROR(CheckGreyOrColour(shape.channels));
  if (spec.magnitude() >= spec.num_magnitude_bins()) {
    return BadInput("magnitude is ", spec.magnitude(), ", but must be below num_magnitude_bins, ",
                    spec.num_magnitude_bins());
  }
  return Always(
      [spec](const Sample& sample, RandomStream& random) { Augment(spec, sample, random); });
}

TransformOr Make(const v1::TrivialAugment& spec, ImageShape& shape) {
  RETURN_IF_ERROR(CheckGreyOrColour(shape.channels));
  return Always(
      [spec](const Sample& sample, RandomStream& random) { Augment(spec, sample, random); });
}

TransformOr Make(const v1::RandomErasing& spec, ImageShape& /*shape*/) {
  RETURN_IF_ERROR(CheckOrdered("scale", spec.scale()));
  RETURN_IF_ERROR(CheckOrdered("ratio", spec.ratio()));
  return Always([spec](const Sample& sample, RandomStream& random) {
    if (random.Uniform() >= spec.p()) return;
    Image& image = sample.image;
    const ImageShape& shape = image.shape;
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      const auto [height, width] = DrawSides(spec.scale(), spec.ratio(), shape, random);
      if (height >= shape.height || width >= shape.width) continue;
      const Box box = {Somewhere({0, shape.height}, height, random),
                       Somewhere({0, shape.width}, width, random)};
      for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
        std::fill_n(image.pixels.begin() + (row * shape.width + box.columns.begin) * shape.channels,
                    width * shape.channels, static_cast<float>(spec.value()));
      }
      return;
    }
  });
}

}  // namespace

absl::Status CheckWithinLimit(const ImageShape& shape) {
  if (shape.height * shape.width <= kMaxImageValues / shape.channels) return absl::OkStatus();
  return BadInput("an image would be ", ToString(shape), ", which is over the limit of ",
                  Count(kMaxImageValues, "value"));
}

absl::StatusOr<Transform> MakeTransform(const v1::Transform& transform, ImageShape& shape) {
  if (transform.has_normalize()) return Make(transform.normalize(), shape);
  if (transform.has_pad()) return Make(transform.pad(), shape);
  if (transform.has_resize()) return Make(transform.resize(), shape);
  if (transform.has_center_crop()) return Make(transform.center_crop(), shape);
  if (transform.has_random_resized_crop()) return Make(transform.random_resized_crop(), shape);
  if (transform.has_random_crop()) return Make(transform.random_crop(), shape);
  if (transform.has_random_horizontal_flip())
    return RandomFlip(transform.random_horizontal_flip().p(), FlipHorizontally);
  if (transform.has_random_vertical_flip())
    return RandomFlip(transform.random_vertical_flip().p(), FlipVertically);
  if (transform.has_random_rotation()) return Make(transform.random_rotation(), shape);
  if (transform.has_rand_augment()) return Make(transform.rand_augment(), shape);
  if (transform.has_trivial_augment()) return Make(transform.trivial_augment(), shape);
  if (transform.has_grayscale()) return Make(transform.grayscale(), shape);
  if (transform.has_color_jitter()) return Make(transform.color_jitter(), shape);
  return Make(transform.random_erasing(), shape);
}

}  // namespace lockstep::data
