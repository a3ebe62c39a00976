#pragma once

#include <optional>

#include <absl/functional/function_ref.h>

#include "ops/cpu/gemm/gemm.h"
#include "ops/cpu/gemm/pairs.h"
#include "ops/cpu/runtime/kernel.h"

// Whole products in bf16, or a batch of them. Factors are read into pairs a block at a time, so
// that they can as well be the windows of images.

namespace lockstep::ops::cpu {

// Copies a block of one matrix of the batch.
using BlockReader =
    absl::FunctionRef<void(int64_t matrix, Range rows, Range columns, Bf16* to, int64_t stride)>;

// A BlockReader of row-major matrices, in bf16 or in fp32, which it rounds.
struct MatrixReader {
  void operator()(int64_t matrix, Range rows, Range columns, Bf16* to, int64_t to_stride) const;
  Numbers At(int64_t matrix, int64_t row, int64_t column) const {
    return data.From(matrix * matrix_step + row * stride + column);
  }

  Numbers data;
  int64_t stride;
  int64_t matrix_step = 0;
};

// Refers to a BlockReader. The blocks of a plain matrix are also fetched ahead of their use, and
// read in place where they can be.
struct Factor {
  template <class Reader>
  Factor(const Reader& reader) : read(reader) {}  // NOLINT(google-explicit-constructor)
  Factor(const MatrixReader& reader)              // NOLINT(google-explicit-constructor)
      : read(reader), plain(&reader) {}

  BlockReader read;
  const MatrixReader* plain = nullptr;
};

struct PairShape {
  GemmSizes n;
  // Whether the depth runs down the rows that A's and B's readers give, or along them.
  bool a_depth_down = false;
  bool b_depth_down = false;
  int64_t batch = 1;
  // Tiles then have many rows and few columns, for a B that costs more to read than A.
  bool tall = false;
};

class PairGemm {
 public:
  struct Factors {
    Factor a;
    // From Pack. Without it, each tile reads its own part of B.
    const Pair* packed = nullptr;
    Factor b = a;
  };

  // Row-major matrices in bf16 or fp32.
  struct Result {
    Numbers data;
    int64_t stride;
    int64_t matrix_step = 0;
    // For the columns of all matrices in turn.
    const float* bias = nullptr;
    bool relu = false;
  };

  PairGemm(const PairEngine& engine, const PairShape& shape);

  int64_t scratch_floats() const;
  int64_t workspace_floats() const;
  void Run(const Factors& factors, const Result& c, float* workspace, const Tiles& tiles) const;

  // All of B. The layout does not depend on A.
  int64_t packed_floats() const { return shape_.batch * MatrixPairs(); }
  std::string layout() const;
  void Pack(const Factor& b, Pair* packed, const Tiles& tiles) const;

  // A tile's share of the product. Without rows, it stands for none.
  struct Part {
    int64_t matrix;
    Range rows;
    Range columns;
    Range depth;
  };

  // For a kernel that cuts its own tiles: the sums of a block of at most this size, in `scratch`.
  const GemmSizes& block() const { return block_; }
  Block Sum(const Factors& factors, const Part& part, float* scratch) const {
    return Sum(factors, part, {}, {}, scratch);
  }
  // Writes the sums to `c`, or adds them to it. Meanwhile it fetches what `next` starts with.
  void Compute(const Factors& factors, const Part& part, const Part& next, const Result& c,
               bool add, float* scratch) const;

 private:
  // A tile's scratch memory.
  struct Rooms;

  int64_t PairsIn(int64_t depth) const { return RoundUp(CeilDiv(depth, 2), engine_.depth_unit); }
  int64_t MatrixPairs() const {
    return PairsIn(shape_.n.depth) * RoundUp(shape_.n.columns, engine_.width);
  }
  Rooms RoomsIn(float* scratch) const;

  // Where a block of sums will go.
  struct Destination {
    Numbers data;
    int64_t stride = 0;
    // Then they are computed there, and not in the scratch memory.
    bool in_place = false;
  };
  Block Sum(const Factors& factors, const Part& part, const Part& next, const Destination& to,
            float* scratch) const;
  // In a packed B.
  int64_t PanelsStart(const Part& layer) const;
  void Enqueue(const Factors& factors, const Part& layer, PrefetchQueue& queue) const;

  // Both read a block and fill its depth up with zeros. The first leaves rows along the depth. The
  // second leaves a row for each pair, which is cut into runs as by Interleave.
  void ReadAlong(BlockReader read, int64_t matrix, Range rows, Range depth, Pair* to,
                 int64_t stride) const;
  void ReadDown(const Factor& factor, int64_t matrix, Range depth, Range columns, int64_t width,
                int64_t step, Pair* to, Pair* strip) const;
  void PackA(const Factor& factor, int64_t matrix, Range rows, Range depth, const Rooms& rooms,
             PairProblem& problem) const;
  void PackB(const Factor& factor, int64_t matrix, Range columns, Range depth, Pair* panels,
             int64_t panel_step, Pair* strip) const;

  PairEngine engine_;
  PairShape shape_;
  // Of a tile, and of the layers in which its depth is taken.
  GemmSizes block_;
  // A small result of great depth is computed as partial sums of this much depth each.
  int64_t split_depth_;
  int64_t splits_;
};

// A Matrix in fp32 or bf16.
struct AnyMatrix {
  AnyMatrix(Numbers data, int64_t row_step, int64_t column_step = 1)
      : data(data), row_step(row_step), column_step(column_step) {}
  AnyMatrix(Matrix m)  // NOLINT(google-explicit-constructor)
      : AnyMatrix({m.data}, m.row_step, m.column_step) {}

  AnyMatrix Transposed() const { return {data, column_step, row_step}; }
  Matrix floats() const { return {data.As<float>(), row_step, column_step}; }

  Numbers data;
  int64_t row_step;
  int64_t column_step;
};

// Gemm, on factors that it rounds to bf16. It takes no bias and no ReLU.
void GemmInPairs(const PairEngine& engine, const GemmSizes& n, AnyMatrix a, AnyMatrix b,
                 GemmResult c, float* scratch);
int64_t GemmInPairsScratchFloats(const PairEngine& engine);

// Gemm, or with an engine GemmInPairs. Only that takes bf16.
struct Multiplier {
  void operator()(const GemmSizes& n, AnyMatrix a, AnyMatrix b, GemmResult c,
                  float* scratch) const {
    pairs ? GemmInPairs(*pairs, n, a, b, c, scratch) : Gemm(n, a.floats(), b.floats(), c, scratch);
  }
  int64_t scratch_floats() const {
    return pairs ? GemmInPairsScratchFloats(*pairs) : GemmScratchFloats();
  }

  std::optional<PairEngine> pairs;
};

}  // namespace lockstep::ops::cpu
