#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "data/dataset.h"

// Image files, told apart by their contents. Of a GIF or TIFF file with several, the first is
// read. An image is upright, as its EXIF orientation asks, and 8-bit RGB: alpha and colour
// profiles are ignored. Errors are DATA_LOSS.

namespace lockstep::data {

inline constexpr int64_t kMaxImagePixels = int64_t{1} << 27;

// Reusing one reuses its memory.
struct RgbImage {
  void Resize(const Box& to) {
    box = to;
    rgb.resize(to.rows.size() * row_bytes());
  }
  int64_t row_bytes() const { return 3 * box.columns.size(); }
  // Both count from the corner of the whole image.
  int64_t OffsetOf(int64_t row, int64_t column) const {
    return (row - box.rows.begin) * row_bytes() + 3 * (column - box.columns.begin);
  }

  // The part that is here.
  Box box;
  std::vector<uint8_t> rgb;
};

// From the header alone.
absl::StatusOr<ImageShape> ShapeOfImage(std::string_view file);

// At least the part that is wanted, or all of it.
absl::Status DecodeImage(std::string_view file, RgbImage& image,
                         std::optional<Box> wanted = std::nullopt);

}  // namespace lockstep::data
