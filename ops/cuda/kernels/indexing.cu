#include "ops/cuda/kernels/indexing.h"
#include "ops/cuda/kernels/numbers.cuh"

namespace lockstep::ops::cuda {
namespace {

__device__ const int32_t* Integers(const float* words) {
  return reinterpret_cast<const int32_t*>(words);
}

// Calls rule(pointers, item) for each item, with a thread for each.
template <class Rule>
struct Each {
  static constexpr int kThreads = kBlock;

  __device__ void operator()(const Pointers& at) const {
    if (ThreadInGrid() < items) rule(at, ThreadInGrid());
  }

  Rule rule;
  int items;
};

template <class Rule>
cudaError_t StartEach(const Rule& rule, int64_t items, LaunchContext& context) {
  return Start(Each<Rule>{rule, static_cast<int>(items)}, context, CeilDiv(items, kBlock));
}

struct GatherElement {
  __device__ void operator()(const Pointers& at, int item) const {
    const int64_t line = item / n.inner / n.count;
    const int64_t column = item % n.inner;
    const int32_t index = Integers(at.input[1])[n.IndexOf(line, item / n.inner % n.count, column)];
    const int64_t place = (line * n.size + index) * n.inner + column;
    at.output[0][item] = !n.Holds(index) ? NAN
                         : IsNarrow(table)
                             ? ReadAny({at.input[0], table}, place, n.outer * n.size * n.inner)
                             : at.input[0][place];
  }

  DType table;
  IndexSizes n;
};

// A thread owns the rows of one column that leave one remainder, so sums need no atomics and keep
// their order.
struct ScatterColumn {
  __device__ void operator()(const Pointers& at, int item) const {
    const int64_t column = item % n.inner;
    const int64_t line = item / n.inner / parts;
    const int own = item / n.inner % parts;
#pragma unroll 8
    for (int place = 0; place < n.count; ++place) {
      const int32_t index = Integers(at.input[1])[n.IndexOf(line, place, column)];
      const int32_t row = n.Holds(index) ? index : 0;
      if ((row & (parts - 1)) != own) continue;
      at.output[0][(line * n.size + row) * n.inner + column] +=
          n.Holds(index) ? at.input[0][(line * n.count + place) * n.inner + column] : NAN;
    }
  }

  IndexSizes n;
  // A power of two.
  int parts;
};

template <class T>
struct ScanLine {
  __device__ void operator()(const Pointers& at, int item) const {
    const int start = item / n.inner * n.size * n.inner + item % n.inner;
    T sum = 0;
    for (int i = 0; i < n.size; ++i) {
      const int place = start + (backwards ? n.size - 1 - i : i) * n.inner;
      reinterpret_cast<T*>(at.output[0])[place] = sum +=
          reinterpret_cast<const T*>(at.input[0])[place];
    }
  }

  Lines n;
  bool backwards;
};

// Each element counts those that come before it.
template <class T>
struct RankElement {
  __device__ void operator()(const Pointers& at, int item) const {
    const int own = item / n.inner % n.size;
    const int start = item - own * n.inner;
    const T* keys = reinterpret_cast<const T*>(at.input[0]) + start;
    int ahead = 0;
    for (int other = 0; other < n.size; ++other) {
      ahead += other < own ? !SortsBefore(keys[own * n.inner], keys[other * n.inner], descending)
                           : SortsBefore(keys[other * n.inner], keys[own * n.inner], descending);
    }
    reinterpret_cast<int32_t*>(at.output[0])[start + ahead * n.inner] = own;
  }

  Lines n;
  bool descending;
};

struct ConvertElement {
  __device__ void operator()(const Pointers& at, int item) const {
    if (from == DType::kI32) {
      at.output[0][item] = static_cast<float>(Integers(at.input[0])[item]);
    } else {
      reinterpret_cast<int32_t*>(at.output[0])[item] = Truncated(at.input[0][item]);
    }
  }

  DType from;
};

}  // namespace

cudaError_t StartGather(DType table, const IndexSizes& n, LaunchContext& context) {
  return StartEach(GatherElement{table, n}, n.outer * n.count * n.inner, context);
}

cudaError_t StartScatterAdd(const IndexSizes& n, LaunchContext& context) {
  const int parts = n.size >= 1024 && n.outer * n.inner < (1 << 16) ? 32 : 1;
  return StartEach(ScatterColumn{n, parts}, n.outer * parts * n.inner, context);
}

cudaError_t StartScan(const Lines& n, bool backwards, LaunchContext& context) {
  if (n.dtype == DType::kI32)
    return StartEach(ScanLine<uint32_t>{n, backwards}, n.outer * n.inner, context);
  return StartEach(ScanLine<float>{n, backwards}, n.outer * n.inner, context);
}

cudaError_t StartSort(const Lines& n, bool descending, LaunchContext& context) {
  const int elements = n.outer * n.size * n.inner;
  if (n.dtype == DType::kI32)
    return StartEach(RankElement<int32_t>{n, descending}, elements, context);
  return StartEach(RankElement<float>{n, descending}, elements, context);
}

cudaError_t StartConvert(DType from, int elements, LaunchContext& context) {
  return StartEach(ConvertElement{from}, elements, context);
}

}  // namespace lockstep::ops::cuda
