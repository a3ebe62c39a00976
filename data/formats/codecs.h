#pragma once

#include <string_view>

#include "data/image/rgb_image.h"

// The formats, with pixels as they are stored.

namespace lockstep::data {

struct ImageHeader {
  int64_t height;
  int64_t width;
  // May be empty.
  std::string_view exif;
};

struct Codec {
  absl::StatusOr<ImageHeader> (*read_header)(std::string_view file);
  // `image` comes with the box that is wanted, and may leave with a larger one.
  absl::Status (*decode)(std::string_view file, const ImageHeader& header, RgbImage& image);
};

extern const Codec kJpeg;
extern const Codec kPng;
extern const Codec kWebp;
extern const Codec kTiff;
extern const Codec kBmp;
extern const Codec kGif;

// 0 where the bytes are too few.
inline int64_t NumberAt(std::string_view bytes, size_t at, size_t size, bool big_endian = true) {
  int64_t number = 0;
  for (size_t i = 0; at + size <= bytes.size() && i < size; ++i) {
    number = number << 8 | static_cast<uint8_t>(bytes[at + (big_endian ? i : size - 1 - i)]);
  }
  return number;
}

}  // namespace lockstep::data
