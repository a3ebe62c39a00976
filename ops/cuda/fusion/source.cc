#include "ops/cuda/fusion/source.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>
#include <vector>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/substitute.h>

#include "ops/core/loops.h"
#include "ops/defs/all.h"
#include "ops/defs/row_form.h"

namespace lockstep::ops::cuda {
namespace {

using absl::Substitute;

RowTiling TilingOf(int64_t elements, int64_t rows) {
  const int64_t width = elements / rows;
  // An element-wise chain has no rows of its own, so each thread's pack is one.
  if (width == 1) {
    const int pack = static_cast<int>(std::gcd<int64_t>(elements, 8));
    return {elements / pack, pack, pack, 1, 1, 256};
  }
  const int pack = static_cast<int>(std::gcd<int64_t>(width, 8));
  const int packs = static_cast<int>(CeilDiv(width / pack, 512));
  const auto needed = static_cast<unsigned>(CeilDiv(width / pack, packs));
  const int lanes = static_cast<int>(needed <= 32 ? std::bit_ceil(needed) : RoundUp(needed, 32));
  return {rows, width, pack, packs, lanes, std::max(1, 256 / lanes)};
}

std::string_view NameOf(DType dtype) {
  return dtype == DType::kBf16 ? "Bf16" : dtype == DType::kF16 ? "F16" : "F32";
}

std::string Exactly(float value) {
  return absl::StrFormat("__uint_as_float(%#xu)", std::bit_cast<uint32_t>(value));
}

std::string Exactly(Function f) {
  return Substitute("Function{Function::Kind($0), $1, $2}", static_cast<int>(f.kind), Exactly(f.a),
                    Exactly(f.b));
}

// Writes a chain's kernel in the words of rows.cuh. Each result is a variable, named by its number.
class Writer {
 public:
  Writer(const Fused::Chain& chain, size_t inputs) : chain_(chain), inputs_(inputs) {
    for (const Fused::Link& link : chain.links)
      elements_ = std::max(elements_, FormOf(link).elements);
    source_.tiling = TilingOf(elements_, chain.rows);
  }

  ChainSource Write() {
    for (const Fused::Link& link : chain_.links) {
      link_ = &link;
      AddLink(link.op);
      for (size_t i = 0; i < FormOf(link).open_outputs; ++i) {
        const TensorType& type = link.types.outputs[i];
        if (const int output = OutputOf(i); output >= 0)
          absl::SubstituteAndAppend(&stores_, "    k.$0<$1>($2, at.output[$3]);\n",
                                    type.elements() == elements_ ? "Store" : "StoreRow",
                                    NameOf(type.dtype), Result(i), output);
      }
      results_ += link.types.outputs.size();
    }
    const RowTiling& t = source_.tiling;
    source_.text = Substitute(
        "#include \"ops/cuda/fusion/rows.cuh\"\n"
        "using namespace lockstep::ops;\n"
        "using namespace lockstep::ops::cuda;\n"
        "extern \"C\" __global__ void __launch_bounds__($0)\n"
        "Fused(const __grid_constant__ Branches branches, const __grid_constant__ RowArguments "
        "given) {\n"
        "  const Pointers& at = branches.at[blockIdx.z];\n"
        "  using Walk = RowWalk<$1>;\n"
        "  Walk k(given.rows);\n"
        "$2  for (; k.More(); k.Next()) {\n$3$4$5  }\n$6}\n",
        t.threads(),
        absl::StrJoin({static_cast<int>(t.width), t.pack, t.packs, t.lanes, t.groups}, ", "),
        before_, loads_, body_, stores_, after_);
    return std::move(source_);
  }

 private:
  static RowForm FormOf(const Fused::Link& link) {
    return RowFormOf(link.op, link.types).value_or(RowForm());
  }

  std::string Result(size_t output = 0) const { return absl::StrCat("v", results_ + output); }
  std::string_view TypeOfResult() const { return NameOf(link_->types.outputs[0].dtype); }
  // Which of the chain's outputs it is, or -1.
  int OutputOf(size_t output) const {
    const auto found = std::ranges::find(chain_.outputs, results_ + output);
    return found == chain_.outputs.end() ? -1 : static_cast<int>(found - chain_.outputs.begin());
  }
  std::string Pointer(size_t input) const {
    return Substitute("at.input[$0]", link_->inputs[input]);
  }

  // Where element `i` of a walk lies in an operand. The outermost size is left out.
  static std::string IndexOf(const Loops& loops) {
    std::vector<std::string> terms;
    int64_t below = 1;
    for (const Loop& loop : std::views::reverse(loops)) {
      const std::string turn = below == 1 ? "i" : Substitute("i / $0u", below);
      if (loop.first != 0)
        terms.push_back(&loop == loops.data()
                            ? Substitute("$0 * $1u", turn, loop.first)
                            : Substitute("$0 % $1u * $2u", turn, loop.size, loop.first));
      below *= loop.size;
    }
    return Substitute("[](unsigned i) { return $0; }",
                      terms.empty() ? "0u" : absl::StrJoin(terms, " + "));
  }

  Loops WalkOf(size_t input) const {
    const TensorType& type = link_->types.inputs[input];
    const RowForm form = FormOf(*link_);
    if (type.elements() == form.elements) return {{form.elements, 1}};
    // A normalisation's scale or shift, or a cast's factor.
    if (input >= form.open_inputs)
      return Merged({{form.elements / type.elements(), 0}, {type.elements(), 1}});
    return BroadcastLoops(link_->types.outputs[0].shape, type.shape, link_->types.outputs[0].shape);
  }

  // The variable that holds one of the link's inputs. All loads come first, so that they overlap.
  std::string Operand(size_t input) {
    if (link_->inputs[input] >= inputs_) return absl::StrCat("v", link_->inputs[input] - inputs_);
    const Loops loops = WalkOf(input);
    const bool whole_packs = loops.back().size % source_.tiling.pack == 0;
    const char* how = FormOf(*link_).elements != elements_ ? "LoadRow"
                      : !whole_packs                       ? "Gather"
                      : loops.back().first == 0            ? "LoadBroadcast"
                                                           : "Load";
    const std::string load =
        Substitute("k.$0<$1>($2, $3)", how, NameOf(link_->types.inputs[input].dtype),
                   Pointer(input), IndexOf(loops));
    const auto [known, is_new] = loaded_.emplace(load, absl::StrCat("x", loaded_.size()));
    if (is_new)
      absl::SubstituteAndAppend(&loads_, "    const auto $0 = $1;\n", known->second, load);
    return known->second;
  }

  // `formula` is of the link's first inputs, as a, b and c.
  std::string Mapped(std::string_view type, std::string_view formula, size_t count) {
    std::vector<std::string> parameters;
    std::vector<std::string> operands;
    for (size_t i = 0; i < count; ++i) {
      parameters.push_back(Substitute("float $0", static_cast<char>('a' + i)));
      operands.push_back(Operand(i));
    }
    return Substitute("k.Map<$0>([]($1) { return $2; }, $3)", type, absl::StrJoin(parameters, ", "),
                      formula, absl::StrJoin(operands, ", "));
  }

  void Define(const std::string& value, size_t output = 0) {
    absl::SubstituteAndAppend(&body_, "    const auto $0 = $1;\n", Result(output), value);
  }
  void Map(std::string_view formula, size_t output = 0) {
    Define(Mapped(TypeOfResult(), formula, link_->inputs.size()), output);
  }

  void SumColumns(const std::string& terms, size_t output, float scale = 1) {
    if (OutputOf(output) < 0) return;
    source_.column_sums[OutputOf(output)] = scale;
    absl::SubstituteAndAppend(&before_, "  Walk::Tile $0 = {};\n", Result(output));
    absl::SubstituteAndAppend(&body_, "    k.Accumulate($0, $1);\n", terms, Result(output));
    absl::SubstituteAndAppend(&after_, "  k.StoreSums($0, at.output[$1]);\n", Result(output),
                              OutputOf(output));
  }

  void AddReduce(const Reduce& op) {
    const std::string terms =
        Mapped("F32", link_->inputs.size() == 1 ? "a" : "a * b", link_->inputs.size());
    if (FormOf(*link_).open_outputs == 0) return SumColumns(terms, 0, op.scale);
    Define(Substitute("k.Fill<$0>(k.$1($2) * $3)", TypeOfResult(), op.largest ? "Largest" : "Sum",
                      terms, Exactly(op.scale)));
  }

  void AddLayerNorm(const LayerNorm& op) {
    absl::SubstituteAndAppend(&body_, "    const auto $0 = k.Measure($1, $2, $3);\n", Result(1),
                              Operand(0), Exactly(op.epsilon), op.centred);
    const std::string normalised = Substitute("k.Normalise($0, $1)", Operand(0), Result(1));
    Define(
        link_->inputs.size() == 1
            ? Substitute("k.Map<$0>([](float a) { return a; }, $1)", TypeOfResult(), normalised)
            : Substitute(
                  "k.Map<$0>([](float a, float b, float c) { return fmaf(a, b, c); }, $1, $2, $3)",
                  TypeOfResult(), normalised, Operand(1), Operand(2)));
    if (OutputOf(1) >= 0)
      absl::SubstituteAndAppend(&stores_, "    k.StoreStatistics($0, at.output[$1]);\n", Result(1),
                                OutputOf(1));
  }

  void AddLayerNormGrad(const LayerNormGrad& op) {
    const std::string saved = absl::StrCat("saved", results_);
    const std::string normalised = absl::StrCat("normalised", results_);
    absl::SubstituteAndAppend(&loads_, "    const auto $0 = k.LoadStatistics($1);\n", saved,
                              Pointer(2));
    absl::SubstituteAndAppend(&body_, "    const auto $0 = k.Normalise($1, $2);\n", normalised,
                              Operand(1), saved);
    const std::string dy = Operand(0);
    const bool has_scale = link_->inputs.size() > 3;
    Define(Substitute("k.NormaliseBackward<$0>($1, $2, $3, $4)", TypeOfResult(),
                      has_scale ? Substitute("k.Times($0, $1)", dy, Operand(3)) : dy, normalised,
                      saved, op.centred));
    if (!has_scale) return;
    SumColumns(Substitute("k.Times($0, $1)", dy, normalised), 1);
    SumColumns(dy, 2);
  }

  void AddLink(const Op& op) {
    if (const auto* add = op.As<Add>()) return Map(add->relu ? "Rectify(a + b)" : "a + b");
    if (const auto* binary = op.As<Binary>())
      return Map(Substitute("ValueOf(Arithmetic($0), a, b)", static_cast<int>(binary->kind)));
    if (op.Is<Broadcast>() || op.Is<Cast>()) return Map(link_->inputs.size() == 1 ? "a" : "a * b");
    if (op.Is<Relu>()) return Map("Rectify(a)");
    if (op.Is<ReluGrad>()) return Map("b > 0 ? a : 0");
    if (const auto* unary = op.As<Unary>())
      return Map(Substitute("Value($0, a)", Exactly(unary->function)));
    if (const auto* unary = op.As<UnaryGrad>())
      return Map(Substitute("a * Slope($0, b)", Exactly(unary->function)));
    if (const auto* gate = op.As<Gate>())
      return Map(Substitute("Value($0, a) * b", Exactly(gate->function)));
    if (const auto* gate = op.As<GateGrad>()) {
      Map(Substitute("a * c * Slope($0, b)", Exactly(gate->function)));
      return Map(Substitute("a * Value($0, b)", Exactly(gate->function)), 1);
    }
    if (const auto* dropout = op.As<Dropout>()) {
      const TensorType& x = link_->types.inputs[0];
      return Define(Substitute("k.Drop<$0, $1>($2, $3, given.streams[$4], $5u, $6)", TypeOfResult(),
                               x.elements() / x[0], Operand(0), Pointer(1),
                               link_ - chain_.links.data(), dropout->threshold(),
                               Exactly(dropout->scale())));
    }
    if (op.Is<Softmax>())
      return Define(Substitute("k.Softmax<$0>($1)", TypeOfResult(), Operand(0)));
    if (op.Is<SoftmaxGrad>())
      return Define(
          Substitute("k.SoftmaxBackward<$0>($1, $2)", TypeOfResult(), Operand(0), Operand(1)));
    if (const auto* reduce = op.As<Reduce>()) return AddReduce(*reduce);
    if (const auto* norm = op.As<LayerNorm>()) return AddLayerNorm(*norm);
    if (const auto* norm = op.As<LayerNormGrad>()) return AddLayerNormGrad(*norm);
    ABSL_CHECK(op.Is<BiasGrad>()) << op.name() << " has a RowForm, and no source";
    SumColumns(Operand(0), 0);
  }

  const Fused::Chain& chain_;
  const size_t inputs_;
  int64_t elements_ = 0;
  ChainSource source_;
  // The link that is being written, and how many results come before its own.
  const Fused::Link* link_ = nullptr;
  size_t results_ = 0;
  std::map<std::string, std::string> loaded_;
  // The kernel's parts, in order.
  std::string before_;
  std::string loads_;
  std::string body_;
  std::string stores_;
  std::string after_;
};

}  // namespace

ChainSource SourceOf(const Fused::Chain& chain, size_t inputs) {
  return Writer(chain, inputs).Write();
}

}  // namespace lockstep::ops::cuda
