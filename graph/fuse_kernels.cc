#include "graph/fuse_kernels.h"

#include <algorithm>
#include <utility>

#include "graph/open_chain.h"
#include "ops/core/loops.h"
#include "ops/defs/elementwise.h"
#include "ops/defs/linear.h"
#include "ops/defs/row_form.h"

namespace lockstep::graph {
namespace {

using ops::RowForm;

class KernelFuser {
 public:
  explicit KernelFuser(const Graph& graph) : graph_(graph), chain_(graph) {}

  void Add(Node node) {
    // The forward pass may be computed again, and so is kept apart.
    if (backward_ != node.scope.backward) Close();
    backward_ = node.scope.backward;
    const bool is_view = graph_.IsView(node);
    if (is_view && chain_.Feeds(node)) return chain_.AddView(std::move(node));
    const ops::Signature types = graph_.signature(node);
    const std::optional<RowForm> form = is_view ? std::nullopt : ops::RowFormOf(node.op, types);
    if (!form || !Fits(node, *form)) {
      // What needs nothing of the chain can go before it, unless it is worth a chain of its own.
      if (chain_.Feeds(node) || (form && 16 * form->elements >= elements_)) Close();
      if (!form || elements_ > 0) return chain_.PutBefore(std::move(node));
    }
    elements_ = std::max(elements_, form->elements);
    width_ = std::max(width_, form->width);
    for (size_t i = 0; i < node.outputs.size(); ++i) is_open_.push_back(i < form->open_outputs);
    ops::Fused::Link link = {node.op, types};
    chain_.AddLink(std::move(node), std::move(link));
  }

  std::vector<Node> Finish() {
    Close();
    return chain_.Finish();
  }

 private:
  // Whether `input` has one number for each row of `whole`, to which it is broadcast.
  bool IsByRow(const ops::TensorType& input, const ops::TensorType& whole) const {
    if (input.elements() * width_ != elements_ || whole.elements() != elements_) return false;
    const ops::Loop inner = ops::BroadcastLoops(whole.shape, input.shape, whole.shape).back();
    return inner.first == 0 && inner.size == width_;
  }

  bool Fits(const Node& node, const RowForm& form) const {
    if (elements_ == 0) return true;
    const bool by_row =
        form.width == 0 && form.elements * width_ == elements_ && !node.op.Is<ops::Dropout>();
    if (form.elements != elements_ && !by_row) return false;
    if (form.width > 0 && width_ > 0 && form.width != width_) return false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!chain_.Holds(node.inputs[i])) continue;
      if (i >= form.open_inputs || !is_open_[chain_.ResultOf(node.inputs[i])]) return false;
      const ops::TensorType& input = graph_.type(node.inputs[i]);
      if (input.elements() != form.elements && !IsByRow(input, graph_.type(node.outputs[0])))
        return false;
    }
    return chain_.links().size() < RowForm::kMaxLinks &&
           chain_.InputsWith(node) <= RowForm::kMaxInputs &&
           chain_.OutputsWith(node) <= RowForm::kMaxOutputs;
  }

  // Code that is made for one operator's types and width still beats the general kernel.
  bool GainsAlone(const ops::Op& op) const {
    const bool is_plain = op.Is<ops::Add>() || op.Is<ops::BiasGrad>() || op.Is<ops::Cast>() ||
                          op.Is<ops::Dropout>() || op.Is<ops::Relu>() || op.Is<ops::ReluGrad>();
    return !is_plain && elements_ >= 1 << 16;
  }

  void Close() {
    const auto& links = chain_.links();
    chain_.Close(elements_ / std::max<int64_t>(width_, 1),
                 links.size() > 1 || (links.size() == 1 && GainsAlone(links[0].op)));
    elements_ = width_ = 0;
    is_open_.clear();
  }

  const Graph& graph_;
  OpenChain chain_;
  bool backward_ = false;
  // Of the open chain. The width is 0 until a link needs rows.
  int64_t elements_ = 0;
  int64_t width_ = 0;
  // For each result, whether a later link may read it.
  std::vector<bool> is_open_;
};

}  // namespace

void FuseKernels(Graph& graph) {
  KernelFuser fuser(graph);
  for (Node& node : graph.nodes()) fuser.Add(std::move(node));
  graph.nodes() = fuser.Finish();
}

}  // namespace lockstep::graph
