#include "ops/cuda/kernels/numbers.cuh"
#include "ops/cuda/kernels/strided_index.h"

namespace lockstep::ops::cuda {
namespace {

// Gives each thread one element, or four neighbours if both walks allow it.
struct Walker {
  static constexpr int kThreads = kBlock;

  Walker(DType dtype, const StridedIndex& strided) : dtype(dtype), strided(strided) {
    const auto packs = [&](int StridedIndex::Level::* stride, int start) {
      bool aligned = strided.levels[0].*stride == 1 && start % 4 == 0;
      for (int i = 1; i < strided.count; ++i)
        aligned = aligned && strided.levels[i].*stride % 4 == 0;
      return aligned || strided.levels[0].*stride == 0;
    };
    const bool wide = strided.levels[0].size.value % 4 == 0 &&
                      packs(&StridedIndex::Level::first, strided.first) &&
                      packs(&StridedIndex::Level::second, strided.second);
    width = wide ? 4 : 1;
  }

  int64_t blocks() const { return CeilDiv(strided.elements, width * kThreads); }

  struct Place {
    int first;
    int second;
  };

  __device__ Place Locate(int index) const {
    Place place = {strided.first, strided.second};
    for (int i = 0; i < strided.count; ++i) {
      const auto [rest, turn] = Divide(index, strided.levels[i].size);
      place.first += turn * strided.levels[i].first;
      place.second += turn * strided.levels[i].second;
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
  StridedIndex strided;
  int width;
};

struct Combine : Walker {
  __device__ void operator()(const Pointers& at) const {
    const int index = width * ThreadInGrid();
    if (index >= strided.elements) return;
    const Place place = Locate(index);
    Four a = Get(at.input[0], place.first, strided.levels[0].first);
    const Four b = Get(at.input[1], place.second, strided.levels[0].second);
    for (int i = 0; i < 4; ++i) a[i] = ValueOf(kind, a[i], b[i]);
    Put(a, at.output[0], index);
  }

  Arithmetic kind;
};

struct CombineIntegers : Walker {
  __device__ void operator()(const Pointers& at) const {
    for (int i = width * ThreadInGrid(), end = min(i + width, strided.elements); i < end; ++i) {
      const Place place = Locate(i);
      reinterpret_cast<int32_t*>(at.output[0])[i] =
          ValueOf(kind, reinterpret_cast<const int32_t*>(at.input[0])[place.first],
                  reinterpret_cast<const int32_t*>(at.input[1])[place.second]);
    }
  }

  IntegerArithmetic kind;
};

struct Copy : Walker {
  __device__ void operator()(const Pointers& at) const {
    const int index = width * ThreadInGrid();
    if (index >= strided.elements) return;
    const Place place = Locate(index);
    Put(Get(at.input[input], place.first, strided.levels[0].first), at.output[0], place.second);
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

struct SparseMultiply {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    const int index = ThreadInGrid();
    if (index >= elements) return;
    const auto [row, column] = Divide(index, inner);
    const auto [outer, target] = Divide(row, matrix.targets);
    float sum = 0;
    for (int i = matrix.starts[target]; i < matrix.starts[target + 1]; ++i) {
      const int source = outer * matrix.sources + matrix.terms[i].source;
      sum = fmaf(ReadOne({at.input[0], dtype}, source * inner.value + column),
                 matrix.terms[i].weight, sum);
    }
    WriteOne(sum, {at.output[0], dtype}, index);
  }

  DType dtype;
  DeviceSparseMatrix matrix;
  int elements;
  Divisor inner;
};

}  // namespace

cudaError_t StartBinary(DType dtype, Arithmetic kind, const StridedIndex& strided,
                        LaunchContext& context) {
  const Combine body = {{dtype, strided}, kind};
  return Start(body, context, body.blocks());
}

cudaError_t StartIntegerBinary(IntegerArithmetic kind, const StridedIndex& strided,
                               LaunchContext& context) {
  const CombineIntegers body = {{DType::kI32, strided}, kind};
  return Start(body, context, body.blocks());
}

cudaError_t StartCopy(DType dtype, int input, const StridedIndex& strided, LaunchContext& context) {
  const Copy body = {{dtype, strided}, input};
  return Start(body, context, body.blocks());
}

cudaError_t StartFill(DType dtype, int elements, const float* table, float value,
                      LaunchContext& context) {
  return Start(Fill{dtype, elements, table, value}, context, CeilDiv(elements, 4 * kBlock));
}

cudaError_t StartSparseMatMul(DType dtype, const DeviceSparseMatrix& matrix, int elements,
                              int inner, LaunchContext& context) {
  return Start(SparseMultiply{dtype, matrix, elements, Divisor(inner)}, context,
               CeilDiv(elements, kBlock));
}

}  // namespace lockstep::ops::cuda
