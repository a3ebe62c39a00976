#include "data/image/generated.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "base/random.h"
#include "base/sha256.h"

namespace lockstep::data {
namespace {

enum class Use : uint8_t { kLabel, kPattern, kSample };

RandomStream StreamFor(Use use, int64_t number) {
  return {0, StreamId(Purpose::kGenerateData, static_cast<uint8_t>(use)), 0,
          static_cast<uint32_t>(number)};
}

class Generated : public Dataset {
 public:
  Generated(const ImageShape& shape, int64_t classes, int64_t first, int64_t size)
      : shape_(shape), classes_(classes), first_(first), size_(size) {}

  int64_t size() const override { return size_; }
  ImageShape shape() const override { return shape_; }
  int64_t classes() const override { return classes_; }
  std::string label_source() const override { return "the generated data"; }

  int32_t Label(int64_t index) const override {
    return static_cast<int32_t>(
        StreamFor(Use::kLabel, first_ + index).Below(static_cast<uint32_t>(classes_)));
  }

  // The first sample tells one generator from another.
  absl::Status Hash(FileHasher& /*files*/, Sha256& hash) override {
    Image image;
    RETURN_IF_ERROR(Read(0, image));
    hash.Add(absl::StrCat(classes_, " ", first_)).Add(BytesOf(std::span(image.pixels)));
    return absl::OkStatus();
  }

  absl::Status Read(int64_t index, Image& image) const override {
    image.Resize(shape_);
    Draw(Label(index), StreamFor(Use::kSample, first_ + index), image);
    return absl::OkStatus();
  }

 private:
  virtual void Draw(int32_t label, RandomStream random, Image& image) const = 0;

  ImageShape shape_;
  int64_t classes_;
  int64_t first_;
  int64_t size_;
};

class Synthetic : public Generated {
  using Generated::Generated;

  void Draw(int32_t label, RandomStream random, Image& image) const override {
    RandomStream pattern = StreamFor(Use::kPattern, label);
    uint32_t bytes = 0;
    for (size_t i = 0; i < image.pixels.size(); ++i, bytes >>= 8) {
      // Four pixels at once: in each byte, seven bits of noise plus six of the pattern.
      if (i % 4 == 0) bytes = (random.Bits() & 0x7F7F7F7F) + (pattern.Bits() & 0x3F3F3F3F);
      image.pixels[i] = static_cast<float>(bytes & 0xFF) / (0x7F + 0x3F);
    }
  }
};

struct Point {
  float x;
  float y;
};

void DrawLine(Point from, Point to, float radius, Image& image) {
  const Point along = {to.x - from.x, to.y - from.y};
  const float length_squared = std::max(along.x * along.x + along.y * along.y, 1e-6F);
  const auto span = [&](float a, float b, int64_t limit) {
    return Range{std::max<int64_t>(0, std::lround(std::min(a, b) - radius)),
                 std::min<int64_t>(limit, std::lround(std::max(a, b) + radius) + 1)};
  };
  const Range rows = span(from.y, to.y, image.shape.height);
  const Range columns = span(from.x, to.x, image.shape.width);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      const Point p = {static_cast<float>(column) - from.x, static_cast<float>(row) - from.y};
      const float t = std::clamp((p.x * along.x + p.y * along.y) / length_squared, 0.0F, 1.0F);
      const Point away = {p.x - t * along.x, p.y - t * along.y};
      const float ink = radius + 0.5F - std::sqrt(away.x * away.x + away.y * away.y);
      float& pixel = image.pixels[row * image.shape.width + column];
      pixel = std::clamp(ink, pixel, 1.0F);
    }
  }
}

class Digits : public Generated {
  using Generated::Generated;

  void Draw(int32_t label, RandomStream random, Image& image) const override {
    // Each is one stroke through points of a grid 7 wide and 9 high: a column, then a row.
    static constexpr std::array<std::string_view, 10> kStrokes = {
        "30 11 04 17 38 57 64 51 30", "22 30 38",    "02 20 40 52 44 08 68",
        "01 30 52 24 55 57 38 07",    "48 40 05 65", "60 10 14 43 65 47 28 07",
        "50 22 05 17 38 56 44 24 05", "00 60 28",    "34 12 30 52 34 16 38 56 34",
        "52 30 11 13 34 52 48"};
    const Point scale = {random.Uniform(1.5F, 2.5F), random.Uniform(1.9F, 2.5F)};
    const Point slant = {random.Uniform(-0.8F, 0.5F), random.Uniform(-0.4F, 0.4F)};
    const Point centre = {random.Uniform(12, 15), random.Uniform(12, 15)};
    const float radius = random.Uniform(0.7F, 1.6F);

    std::ranges::fill(image.pixels, 0);
    const std::string_view stroke = kStrokes[label];
    Point previous = {};
    for (size_t i = 0; i < stroke.size(); i += 3) {
      const float x = static_cast<float>(stroke[i] - '3') + random.Uniform(-0.9F, 0.9F);
      const float y = static_cast<float>(stroke[i + 1] - '4') + random.Uniform(-0.9F, 0.9F);
      const Point point = {centre.x + scale.x * x + slant.x * y,
                           centre.y + scale.y * y + slant.y * x};
      if (i > 0) DrawLine(previous, point, radius, image);
      previous = point;
    }
  }
};

}  // namespace

std::unique_ptr<Dataset> NewSynthetic(const ImageShape& shape, int64_t classes, int64_t first,
                                      int64_t size) {
  return std::make_unique<Synthetic>(shape, classes, first, size);
}

std::unique_ptr<Dataset> NewGeneratedDigits(int64_t first, int64_t size) {
  return std::make_unique<Digits>(ImageShape{28, 28, 1}, 10, first, size);
}

}  // namespace lockstep::data
