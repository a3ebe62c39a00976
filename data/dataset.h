#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/math.h"
#include "base/status.h"

namespace lockstep {
class Sha256;
}

namespace lockstep::data {

class FileHasher;

struct ImageShape {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;

  // Otherwise the sides differ from one image to the next.
  bool known() const { return height > 0 && width > 0; }
  int64_t floats() const { return height * width * channels; }
  bool operator==(const ImageShape&) const = default;
};

// "1x28x28": channels first, as users write it.
inline std::string ToString(const ImageShape& shape) {
  return absl::StrCat(shape.channels, "x", shape.height, "x", shape.width);
}

// Rows of pixels, each pixel's channels together. Reusing one reuses its memory.
struct Image {
  ImageShape shape;
  std::vector<float> pixels;

  void Resize(const ImageShape& to) {
    shape = to;
    pixels.resize(to.floats());
  }
};

// A part of an image.
struct Box {
  Range rows;
  Range columns;
};

// No image may have more, before or after any transform.
inline constexpr int64_t kMaxImageValues = 1 << 26;

// In a mask, a pixel that is neither learnt nor scored.
inline constexpr float kIgnoredPixel = -1;

// Labelled images in a fixed order. Thread-safe.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  virtual ImageShape shape() const = 0;
  // Every label is below this.
  virtual int64_t classes() const = 0;
  virtual int32_t Label(int64_t index) const = 0;
  // Pixels are in 0..1, with the same bits on every machine. DATA_LOSS means a corrupt image.
  virtual absl::Status Read(int64_t index, Image& image) const = 0;
  // In place of a label, a sample may have a mask, of its image's sides and one channel: each
  // pixel's class, or kIgnoredPixel.
  virtual bool has_masks() const { return false; }
  virtual absl::Status ReadMask(int64_t /*index*/, Image& /*mask*/) const {
    return absl::UnimplementedError("has no masks");
  }
  // Whether the sample is an image file, and if so its bytes, of which a part can be decoded.
  virtual absl::StatusOr<bool> ReadEncoded(int64_t /*index*/, std::string& /*bytes*/) const {
    return false;
  }
  // For people.
  virtual std::string NameOf(int64_t index) const { return absl::StrCat("sample ", index); }
  // What it holds, if that can be said in words.
  virtual std::string TextOf(int64_t /*index*/) const { return ""; }
  // Adds every byte that decides its samples and labels. Call it before any other thread reads.
  // From then on a sample is as it was hashed, or cannot be read.
  virtual absl::Status Hash(FileHasher& files, Sha256& hash) = 0;
  // An image file's name and size, and otherwise "".
  virtual std::string IdentityOf(int64_t /*index*/) const { return ""; }
  // Where the labels come from, for messages.
  virtual std::string label_source() const = 0;
};

template <class T>
std::string_view BytesOf(std::span<T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

}  // namespace lockstep::data
