#include "tests/probe_onnx.h"

#include <list>

#include "graph/differentiate.h"
#include "graph/passes.h"
#include "graph/plan.h"
#include "model/onnx/import.h"
#include "model/onnx/interpreter.h"
#include "model/weights.h"
#include "ops/defs/strided_copy.h"

namespace lockstep {

absl::StatusOr<std::string> RunOnnx(ops::Backend& backend, const std::string& path,
                                    const std::vector<std::string>& gradients,
                                    const model::StoredTensors& given) {
  using graph::Space;
  ASSIGN_OR_RETURN(const std::string file, ReadFile(path, 1 << 30));
  ASSIGN_OR_RETURN(const auto converted, model::onnx::Convert(file, std::nullopt));
  ASSIGN_OR_RETURN(const auto program, model::onnx::ProgramIn(converted.weights));
  ASSIGN_OR_RETURN(const auto stored, model::ParseSafetensors(converted.weights));
  graph::Graph graph;
  model::Network network(graph, {});
  model::onnx::Interpreter interpreter(program, network, 1);
  interpreter.Run(program.graph);
  const model::onnx::SymbolicValue output = interpreter.Value(program.graph.outputs[0]);
  const auto values_of = [&](const model::Tensor& tensor) {
    return network.Plain(tensor, {tensor.elements()});
  };
  std::vector<std::pair<ops::Shape, ops::Value>> results = {
      {output.shape, values_of(interpreter.Shared(output))}};

  std::vector<float> state;
  const auto place = [&](ops::Value value, int64_t count) {
    const int64_t offset = RoundUp(std::ssize(state), ops::kAlignment / 4);
    graph.SetPlace(value, {Space::kState, 4 * offset});
    state.resize(offset + count);
    return offset;
  };
  std::map<std::string, model::Network::Declared> declared;
  for (model::Network::Declared entry : network.declared()) {
    if (!entry.value) continue;
    entry.tensor.offset = place(*entry.value, ops::Elements(entry.tensor.shape));
    entry.tensor.room = ops::Elements(entry.tensor.shape);
    RETURN_IF_ERROR(ImportTensor(entry.tensor, stored.at(entry.tensor.name),
                                 model::NonFinite::kAllow, model::WriterOf(state)));
    declared[entry.tensor.name] = entry;
  }
  std::vector<model::StateTensor> orders = {{.order = model::Layout(ops::Elements(output.shape))}};
  if (given.contains("0")) {
    ASSIGN_OR_RETURN(std::vector<float> dy, model::ToFloats(given.at("0")));
    const ops::Value seed = values_of(network.Constant({std::ssize(dy)}, dy));
    std::vector<ops::Value> targets;
    for (const std::string& name : gradients) {
      targets.push_back(declared.at(name).value.value_or(0));
      orders.push_back(declared.at(name).tensor);
    }
    const auto found = graph::Differentiate(graph, {{results[0].second, seed}}, targets);
    for (size_t i = 0; i < targets.size(); ++i)
      results.emplace_back(orders[i + 1].shape, found.at(targets[i]));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const int64_t count = ops::Elements(orders[i].shape = results[i].first);
    const ops::StridedCopy copy = {{count}, {{.loops = {{count, 1, 1}}}}};
    orders[i].room = count;
    orders[i].offset = place(network.Apply(copy, {results[i].second})[0], count);
  }
  graph::RemoveDeadNodes(graph);
  ASSIGN_OR_RETURN(const graph::Plan plan, graph::Plan::Compile(graph, backend));
  ASSIGN_OR_RETURN(const auto arena, backend.Allocate(plan.arena_bytes()));
  ASSIGN_OR_RETURN(const auto recording,
                   backend.Record({{plan.Bind({arena->address(), ops::Address(state.data())})}}));
  RETURN_IF_ERROR(recording->Replay());
  model::StoredTensors tensors;
  std::list<std::vector<float>> values;
  for (const model::StateTensor& tensor : orders) {
    const std::string name = absl::StrCat(values.size());
    ASSIGN_OR_RETURN(values.emplace_back(), model::ToTorch(tensor, model::ReaderOf(state)));
    tensors[name] = {"F32", tensor.shape, model::ViewOf(values.back())};
  }
  return model::SerializeSafetensors(tensors);
}

std::string OnnxOperators() {
  model::StoredTensors names;
  for (const auto& [name, run] : model::onnx::AllOperators()) names[name] = {"F32", {0}};
  return model::SerializeSafetensors(names);
}

}  // namespace lockstep
