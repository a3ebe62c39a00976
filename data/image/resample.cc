#include "data/image/resample.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

// Each element is one chain of separate multiplications and additions, so the width of the vectors
// changes no bit.
#if defined(__x86_64__)
#define LOCKSTEP_WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define LOCKSTEP_WIDE_VECTORS
#endif

namespace lockstep::data {
namespace {

double Weight(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::kBilinear) return std::max(0.0, 1 - x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

// Along one axis: the inputs of each output, and their weights.
struct Taps {
  void Compute(int64_t from, int64_t to, Filter filter, double factor) {
    const double scale = static_cast<double>(from) / static_cast<double>(to);
    const double stretch = std::max(scale, 1.0);
    const double reach = stretch * (filter == Filter::kBilinear ? 1 : 2);
    count = std::min(from, static_cast<int64_t>(std::ceil(2 * reach)));
    firsts.resize(to);
    weights.resize(to * count);
    for (int64_t i = 0; i < to; ++i) {
      const double centre = (static_cast<double>(i) + 0.5) * scale;
      firsts[i] = std::clamp<int64_t>(static_cast<int64_t>(std::floor(centre - reach + 0.5)), 0,
                                      from - count);
      const std::span own(&weights[i * count], count);
      for (int64_t tap = 0; tap < count; ++tap) {
        own[tap] = static_cast<float>(
            Weight(filter, (static_cast<double>(firsts[i] + tap) + 0.5 - centre) / stretch));
      }
      const double share = factor / std::accumulate(own.begin(), own.end(), 0.0);
      for (float& weight : own) weight = static_cast<float>(weight * share);
    }
  }

  int64_t count = 0;
  std::vector<int64_t> firsts;
  std::vector<float> weights;
};

LOCKSTEP_WIDE_VECTORS void AddRow(const uint8_t* __restrict row, float weight, int64_t length,
                                  float* __restrict sums) {
  for (int64_t i = 0; i < length; ++i) sums[i] += weight * static_cast<float>(row[i]);
}

LOCKSTEP_WIDE_VECTORS void AddRow(const float* __restrict row, float weight, int64_t length,
                                  float* __restrict sums) {
  for (int64_t i = 0; i < length; ++i) sums[i] += weight * row[i];
}

// `row` has a spare float after its last pixel.
void ResampleColourRow(const float* row, const Taps& taps, float* to) {
  using Four = float __attribute__((vector_size(16)));
  const float* weight = taps.weights.data();
  for (const int64_t first : taps.firsts) {
    Four sum = {};
    for (int64_t tap = 0; tap < taps.count; ++tap) {
      Four pixel;
      std::memcpy(&pixel, row + 3 * (first + tap), sizeof pixel);
      sum += *weight++ * pixel;
    }
    for (int channel = 0; channel < 3; ++channel) *to++ = sum[channel];
  }
}

void ResampleRow(const float* row, int64_t channels, const Taps& taps, float* to) {
  if (channels == 3) return ResampleColourRow(row, taps, to);
  for (int64_t i = 0; i < std::ssize(taps.firsts) * channels; ++i) {
    const float* first = row + taps.firsts[i / channels] * channels + i % channels;
    to[i] = 0;
    for (int64_t tap = 0; tap < taps.count; ++tap) {
      to[i] += taps.weights[i / channels * taps.count + tap] * first[tap * channels];
    }
  }
}

// Down first, which works on whole rows and leaves fewer pixels for the slower pass across.
template <class T>
void ResampleBox(const T* corner, int64_t stride, const Box& box, Filter filter, double factor,
                 Image& to) {
  thread_local Taps down;
  thread_local Taps across;
  thread_local std::vector<float> row;
  down.Compute(box.rows.size(), to.shape.height, filter, 1);
  across.Compute(box.columns.size(), to.shape.width, filter, factor);
  const int64_t length = box.columns.size() * to.shape.channels;
  for (int64_t i = 0; i < to.shape.height; ++i) {
    row.assign(length + 1, 0);
    for (int64_t tap = 0; tap < down.count; ++tap) {
      const float weight = down.weights[i * down.count + tap];
      if (weight != 0) AddRow(corner + (down.firsts[i] + tap) * stride, weight, length, row.data());
    }
    ResampleRow(row.data(), to.shape.channels, across,
                &to.pixels[i * to.shape.width * to.shape.channels]);
  }
}

}  // namespace

void Resample(const Image& from, const Box& box, Filter filter, Image& to) {
  const int64_t stride = from.shape.width * from.shape.channels;
  ResampleBox(&from.pixels[box.rows.begin * stride + box.columns.begin * from.shape.channels],
              stride, box, filter, 1, to);
}

void Resample(const RgbImage& from, const Box& box, Filter filter, Image& to) {
  ResampleBox(&from.rgb[from.OffsetOf(box.rows.begin, box.columns.begin)], from.row_bytes(), box,
              filter, 1.0 / 255, to);
  if (filter == Filter::kBilinear) return;
  for (float& value : to.pixels) value = std::clamp(value, 0.F, 1.F);
}

void ResampleMask(const Image& from, const Box& box, Image& to) {
  const auto source = [](Range range, int64_t index, int64_t count) {
    return range.begin + (2 * index + 1) * range.size() / (2 * count);
  };
  thread_local std::vector<int64_t> columns;
  columns.resize(to.shape.width);
  for (int64_t i = 0; i < to.shape.width; ++i) columns[i] = source(box.columns, i, to.shape.width);
  float* pixel = to.pixels.data();
  for (int64_t i = 0; i < to.shape.height; ++i) {
    const float* row = &from.pixels[source(box.rows, i, to.shape.height) * from.shape.width];
    for (const int64_t column : columns) *pixel++ = row[column];
  }
}

void ToImage(const RgbImage& from, Image& to) {
  to.Resize({from.box.rows.size(), from.box.columns.size(), 3});
  std::ranges::transform(from.rgb, to.pixels.begin(),
                         [](uint8_t byte) { return static_cast<float>(byte) / 255; });
}

}  // namespace lockstep::data
