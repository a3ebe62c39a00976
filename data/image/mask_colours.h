#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "data/image/rgb_image.h"

namespace lockstep::data {

// The class that each colour of a mask stands for. A class is named by its grey level, as "255", or
// by its colour, as "#800000".
class MaskColours {
 public:
  // 0xRRGGBB
  using Colour = uint32_t;

  static constexpr size_t kMaxClasses = 256;

  // It stops once there are too many.
  static void Collect(const RgbImage& mask, std::set<Colour>& colours);
  // Names for all but the colours that mark pixels to ignore.
  static absl::StatusOr<std::vector<std::string>> ClassesAmong(std::set<Colour> colours);

  // A class with any other name has its number as a grey level.
  explicit MaskColours(std::span<const std::string> classes);

  Colour Of(int64_t number) const { return colours_[number]; }
  bool are_grey() const;
  absl::Status Read(const RgbImage& image, Image& mask) const;

 private:
  std::vector<Colour> colours_;
  std::map<Colour, float> numbers_;
};

}  // namespace lockstep::data
