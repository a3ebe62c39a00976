#include "data/transforms.h"

#include <algorithm>
#include <utility>

#include "base/math.h"
#include "base/text.h"

namespace lockstep::data {

absl::StatusOr<Transforms> Transforms::Create(const v1::DataSpec& spec, Split split,
                                              ImageShape input) {
  Transforms result;
  result.shape_ = input;
  const auto append_all = [&](std::string_view field, const auto& list) -> absl::Status {
    for (int i = 0; i < list.size(); ++i) {
      const v1::Transform& transform = list[i];
      RETURN_IF_ERROR(At(absl::StrCat("data.", field, ".", i),
                         transform.has_pad() ? result.Append(transform.pad())
                                             : result.Append(transform.normalize())));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(split == Split::kTrain ? append_all("train_transforms", spec.train_transforms())
                                         : append_all("eval_transforms", spec.eval_transforms()));
  RETURN_IF_ERROR(append_all("transforms", spec.transforms()));
  constexpr int64_t kMaxImageValues = 1 << 26;
  if (result.shape_.floats() > kMaxImageValues) {
    return BadInput("data: an image would be ", ToString(result.shape_),
                    ", which is over the limit of ", Count(kMaxImageValues, "value"));
  }
  return result;
}

void Transforms::Apply(Image& image, Image& spare) const {
  for (const Step& step : steps_) step(image, spare);
}

absl::Status Transforms::Append(const v1::Normalize& spec) {
  const int64_t channels = shape_.channels;
  for (const int given : {spec.mean_size(), spec.std_size()}) {
    if (given == 1 || given == channels) continue;
    return BadInput("normalize has ", given, " numbers, but the images have ",
                    Count(channels, "channel"));
  }
  // Repeated over several pixels, so that the loop below is one that compilers vectorise.
  const auto repeated = [&](const google::protobuf::RepeatedField<double>& values) {
    std::vector<float> run(RoundUp(256, channels));
    for (size_t i = 0; i < run.size(); ++i) {
      run[i] = static_cast<float>(values[static_cast<int>(i % values.size())]);
    }
    return run;
  };
  steps_.emplace_back([mean = repeated(spec.mean()), deviation = repeated(spec.std())](
                          Image& image, Image& /*spare*/) {
    for (size_t start = 0; start < image.pixels.size(); start += mean.size()) {
      float* run = &image.pixels[start];
      const size_t length = std::min(mean.size(), image.pixels.size() - start);
      for (size_t i = 0; i < length; ++i) run[i] = (run[i] - mean[i]) / deviation[i];
    }
  });
  return absl::OkStatus();
}

absl::Status Transforms::Append(const v1::Pad& spec) {
  if (spec.padding_size() == 3) return BadInput("pad takes 1, 2 or 4 numbers, but has 3");
  const auto side = [&](int index) -> int64_t { return spec.padding(index % spec.padding_size()); };
  const int64_t left = side(0);
  const int64_t top = side(1);
  shape_.width += left + side(2);
  shape_.height += top + side(3);
  steps_.emplace_back([left, top, shape = shape_, fill = static_cast<float>(spec.fill())](
                          Image& image, Image& spare) {
    spare.Resize(shape);
    std::ranges::fill(spare.pixels, fill);
    const int64_t length = image.shape.width * shape.channels;
    for (int64_t row = 0; row < image.shape.height; ++row) {
      std::copy_n(&image.pixels[row * length], length,
                  &spare.pixels[((row + top) * shape.width + left) * shape.channels]);
    }
    std::swap(image, spare);
  });
  return absl::OkStatus();
}

}  // namespace lockstep::data
