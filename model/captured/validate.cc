#include "model/captured/validate.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "base/text.h"
#include "job/message_bytes.h"
#include "job/metrics.h"
#include "model/captured/interpreter.h"

namespace lockstep::model::captured {
namespace {

absl::Status CheckMetrics(const v1::CapturedProgram& program) {
  if (program.metrics_size() > job::kMaxMetrics)
    return BadInput("has over ", Count(job::kMaxMetrics, "metric"));
  std::set<std::string> seen = {"loss"};
  for (const std::string& name : program.metrics()) {
    RETURN_IF_ERROR(job::CheckMetricName(name));
    if (!seen.insert(name).second) return BadInput("has two metrics named ", Quoted(name));
  }
  return absl::OkStatus();
}

// The name goes into checkpoints, beside their own entries, and into messages.
absl::Status CheckTensorName(const std::string& name) {
  constexpr size_t kMaxNameBytes = 1000;
  if (name.size() > kMaxNameBytes)
    return BadInput("the name ", Quoted(name), " is over ", kMaxNameBytes, " bytes");
  if (Printable(name) != name || name.starts_with("optimizer.") || name == "__metadata__")
    return BadInput("a tensor cannot be named ", Quoted(name));
  return absl::OkStatus();
}

absl::Status CheckTensors(const v1::CapturedProgram& program) {
  constexpr int64_t kMaxNames = 50'000;
  constexpr int64_t kMaxStateElements = int64_t{1} << 40;
  constexpr int64_t kMaxAliasedElements = int64_t{1} << 33;
  int64_t names = program.tensors_size() + std::ssize(program.aliases());
  for (const v1::CapturedConstant& constant : program.constants()) names += constant.names_size();
  if (names > kMaxNames) return BadInput("has over ", Count(kMaxNames, "named tensor"));

  std::map<std::string_view, int64_t> sizes;
  int64_t state = 0;
  for (const v1::CapturedTensor& tensor : program.tensors()) {
    RETURN_IF_ERROR(CheckTensorName(tensor.name()));
    const int64_t size =
        ops::Elements(CheckedShape({tensor.shape().begin(), tensor.shape().end()}));
    if (!sizes.emplace(tensor.name(), size).second)
      return BadInput("has two tensors named ", Quoted(tensor.name()));
    state += size;
  }
  if (state > kMaxStateElements) return BadInput("has over ", Count(kMaxStateElements, "weight"));
  for (const v1::CapturedConstant& constant : program.constants()) {
    for (const std::string& name : constant.names()) {
      RETURN_IF_ERROR(CheckTensorName(name));
      sizes.emplace(name, std::ssize(constant.data()));
    }
  }

  // Each alias is another copy in every file of the weights.
  int64_t aliased = 0;
  for (const auto& [alias, name] : program.aliases()) {
    RETURN_IF_ERROR(CheckTensorName(alias));
    if (sizes.contains(name)) {
      aliased += sizes[name];
    } else if (program.aliases().contains(name)) {
      return BadInput(Quoted(alias), " is an alias of an alias");
    }
  }
  if (aliased > kMaxAliasedElements)
    return BadInput("its aliases repeat over ", Count(kMaxAliasedElements, "weight"));
  return absl::OkStatus();
}

absl::Status CheckGraph(const v1::CapturedGraph& graph) {
  constexpr int kMaxGraphNodes = 500'000;
  constexpr int kMaxNodeInputs = 100'000;
  if (graph.batch() < 0 || graph.batch() > INT32_MAX)
    return BadInput("was captured for a batch of ", graph.batch());
  if (graph.nodes_size() > kMaxGraphNodes)
    return BadInput("has a graph of over ", Count(kMaxGraphNodes, "node"));
  if (std::ranges::any_of(graph.nodes(), [](const v1::CapturedNode& node) {
        return node.inputs_size() > kMaxNodeInputs;
      }))
    return BadInput("has a node with over ", Count(kMaxNodeInputs, "input"));
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckBeforeParsing(std::string_view bytes) {
  constexpr int64_t kMaxEntries = 1'000'000;
  if (job::CountEntries(bytes, *v1::CapturedProgram::descriptor()) <= kMaxEntries)
    return absl::OkStatus();
  return BadInput("has over ", WithCommas(kMaxEntries), " nodes, sizes and other entries");
}

absl::Status Validate(const v1::CapturedProgram& program) try {
  RETURN_IF_ERROR(CheckMetrics(program));
  RETURN_IF_ERROR(CheckTensors(program));
  for (const v1::CapturedGraph& graph : program.graphs()) RETURN_IF_ERROR(CheckGraph(graph));
  return absl::OkStatus();
} catch (const ShapeError& error) {
  return BadInput(error.what());
}

}  // namespace lockstep::model::captured
