#include "ops/defs/indexing.h"

#include <algorithm>
#include <cmath>

#include "ops/reference/kernels.h"

namespace lockstep::ops::reference {
namespace {

// Calls visit(place among the indexed elements, place in the table, whether that is in range).
template <class Visit>
void ForEachIndex(const IndexSizes& n, const int32_t* indices, Visit visit) {
  for (int64_t i = 0; i < n.outer * n.count * n.inner; ++i) {
    const int64_t line = i / n.inner / n.count;
    const int32_t index = indices[n.IndexOf(line, i / n.inner % n.count, i % n.inner)];
    visit(i, (line * n.size + (n.Holds(index) ? index : 0)) * n.inner + i % n.inner,
          n.Holds(index));
  }
}

// Calls visit(first element, first of the output, stride) for each line along the middle axis.
template <class Visit>
void ForEachLine(const TensorType& x, const Operands& at, Visit visit) {
  for (int64_t i = 0; i < x[0] * x[2]; ++i) {
    const int64_t start = i / x[2] * x[1] * x[2] + i % x[2];
    if (x.dtype == DType::kI32) {
      visit(at.input<int32_t>(0) + start, at.outputs[0] + 4 * start, x[2]);
    } else {
      visit(at.input(0) + start, at.outputs[0] + 4 * start, x[2]);
    }
  }
}

}  // namespace

template <>
void Run(const Gather& /*op*/, const Signature& types, const Operands& at) {
  ForEachIndex(Gather::SizesFor(types), at.input<int32_t>(1),
               [&](int64_t i, int64_t place, bool valid) {
                 at.output(0)[i] = valid ? at.input(0)[place] : NAN;
               });
}

template <>
void Run(const ScatterAdd& /*op*/, const Signature& types, const Operands& at) {
  std::fill_n(at.output(0), types.outputs[0].elements(), 0);
  ForEachIndex(ScatterAdd::SizesFor(types), at.input<int32_t>(1),
               [&](int64_t i, int64_t place, bool valid) {
                 at.output(0)[place] += valid ? at.input(0)[i] : NAN;
               });
}

template <>
void Run(const Scan& op, const Signature& types, const Operands& at) {
  const int64_t size = types.inputs[0][1];
  ForEachLine(types.inputs[0], at, [&]<class T>(const T* x, Address y, int64_t stride) {
    std::conditional_t<std::is_integral_v<T>, int64_t, float> sum = 0;
    for (int64_t i = 0; i < size; ++i) {
      const int64_t place = (op.backwards ? size - 1 - i : i) * stride;
      y.As<T>()[place] = static_cast<T>(sum += x[place]);
    }
  });
}

template <>
void Run(const Sort& op, const Signature& types, const Operands& at) {
  const int64_t size = types.inputs[0][1];
  ForEachLine(types.inputs[0], at, [&](const auto* x, Address y, int64_t stride) {
    for (int32_t own = 0; own < size; ++own) {
      int64_t ahead = 0;
      for (int32_t other = 0; other < size; ++other) {
        if (other < own ? !SortsBefore(x[own * stride], x[other * stride], op.descending)
                        : SortsBefore(x[other * stride], x[own * stride], op.descending))
          ++ahead;
      }
      y.As<int32_t>()[ahead * stride] = own;
    }
  });
}

}  // namespace lockstep::ops::reference
