#include "ops/cuda/kernels/nest.h"
#include "ops/cuda/kernels/numbers.cuh"

namespace lockstep::ops::cuda {
namespace {

// Gives each thread one element, or four neighbours if both walks allow it.
struct Walker {
  static constexpr int kThreads = kBlock;

  Walker(DType dtype, const Nest& nest) : dtype(dtype), nest(nest) {
    const auto packs = [&](int Nest::Level::* stride, int start) {
      bool aligned = nest.levels[0].*stride == 1 && start % 4 == 0;
      for (int i = 1; i < nest.count; ++i) aligned = aligned && nest.levels[i].*stride % 4 == 0;
      return aligned || nest.levels[0].*stride == 0;
    };
    const bool wide = nest.levels[0].size.value % 4 == 0 &&
                      packs(&Nest::Level::first, nest.first) &&
                      packs(&Nest::Level::second, nest.second);
    width = wide ? 4 : 1;
  }

  int64_t blocks() const { return CeilDiv(nest.elements, width * kThreads); }

  struct Place {
    int first;
    int second;
  };

  __device__ Place Locate(int index) const {
    Place place = {nest.first, nest.second};
    for (int i = 0; i < nest.count; ++i) {
      const auto [rest, turn] = Divide(index, nest.levels[i].size);
      place.first += turn * nest.levels[i].first;
      place.second += turn * nest.levels[i].second;
      index = rest;
    }
    return place;
  }

  __device__ Four Get(const float* tensor, int index, int stride) const {
    if (width == 4 && stride == 1) return ReadFour({tensor, dtype}, index, index + 4);
    const float value = ReadOne({tensor, dtype}, index);
    return {{value, value, value, value}};
  }

  __device__ void Put(Four values, float* tensor, int index) const {
    if (width == 4) return WriteFour(values, {tensor, dtype}, index, index + 4);
    WriteOne(values[0], {tensor, dtype}, index);
  }

  DType dtype;
  Nest nest;
  int width;
};

struct Combine : Walker {
  __device__ void operator()(const Pointers& at) const {
    const int index = width * ThreadInGrid();
    if (index >= nest.elements) return;
    const Place place = Locate(index);
    Four a = Get(at.input[0], place.first, nest.levels[0].first);
    const Four b = Get(at.input[1], place.second, nest.levels[0].second);
    for (int i = 0; i < 4; ++i) a[i] = ValueOf(kind, a[i], b[i]);
    Put(a, at.output[0], index);
  }

  Arithmetic kind;
};

struct Copy : Walker {
  __device__ void operator()(const Pointers& at) const {
    const int index = width * ThreadInGrid();
    if (index >= nest.elements) return;
    const Place place = Locate(index);
    Put(Get(at.input[input], place.first, nest.levels[0].first), at.output[0], place.second);
  }

  int input;
};

struct Fill {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    const int index = 4 * ThreadInGrid();
    const Four values =
        table ? ReadPlain<float>(table, index, elements) : Four{{value, value, value, value}};
    WriteFour(values, {at.output[0], dtype}, index, elements);
  }

  DType dtype;
  int elements;
  const float* table;
  float value;
};

struct Mix {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    const int index = ThreadInGrid();
    if (index >= elements) return;
    const auto [row, column] = Divide(index, inner);
    const auto [outer, target] = Divide(row, mixture.targets);
    float sum = 0;
    for (int i = mixture.starts[target]; i < mixture.starts[target + 1]; ++i) {
      const int source = outer * mixture.sources + mixture.terms[i].source;
      sum = fmaf(ReadOne({at.input[0], dtype}, source * inner.value + column),
                 mixture.terms[i].weight, sum);
    }
    WriteOne(sum, {at.output[0], dtype}, index);
  }

  DType dtype;
  DeviceMixture mixture;
  int elements;
  Divisor inner;
};

}  // namespace

cudaError_t StartBinary(DType dtype, Arithmetic kind, const Nest& nest, Site& site) {
  const Combine body = {{dtype, nest}, kind};
  return Start(body, site, body.blocks());
}

cudaError_t StartCopy(DType dtype, int input, const Nest& nest, Site& site) {
  const Copy body = {{dtype, nest}, input};
  return Start(body, site, body.blocks());
}

cudaError_t StartFill(DType dtype, int elements, const float* table, float value, Site& site) {
  return Start(Fill{dtype, elements, table, value}, site, CeilDiv(elements, 4 * kBlock));
}

cudaError_t StartBlend(DType dtype, const DeviceMixture& mixture, int elements, int inner,
                       Site& site) {
  return Start(Mix{dtype, mixture, elements, Divisor(inner)}, site, CeilDiv(elements, kBlock));
}

}  // namespace lockstep::ops::cuda
