#include "model/onnx/import.h"

#include <algorithm>
#include <list>
#include <map>
#include <ranges>
#include <set>

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include "base/status.h"
#include "base/text.h"
#include "job/message_bytes.h"
#include "model/onnx/interpreter.h"
#include "model/onnx/messages.h"
#include "model/safetensors.h"

// These need what messages.h defines.
#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>

namespace lockstep::model::onnx {
namespace {

// Before the graph in base64. A later version must read every earlier one.
constexpr std::string_view kFormat = "1:";
constexpr int kOldestOpset = 7;
constexpr int kMaxNodes = 200'000;
constexpr int64_t kMaxEntries = 1'000'000;

class Classifier : public Imported {
 public:
  Classifier(OnnxModel program, std::string encoded, bool loss_has_sigmoid)
      : program_(std::move(program)),
        encoded_(std::move(encoded)),
        loss_has_sigmoid_(loss_has_sigmoid) {}

  Tensor Build(const Tensor& images) const override {
    return Classify(program_, images, loss_has_sigmoid_);
  }
  const std::map<std::string, std::string>& aliases() const override { return program_.aliases; }
  const char* metadata_key() const override { return kOnnxKey; }
  const std::string& encoded() const override { return encoded_; }

 private:
  OnnxModel program_;
  std::string encoded_;
  bool loss_has_sigmoid_;
};

// Those of any branches too.
template <class Visit>
void ForEachNode(GraphProto& graph, const Visit& visit) {
  for (NodeProto& node : *graph.mutable_node()) {
    visit(node);
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) ForEachNode(*attribute.mutable_g(), visit);
    }
  }
}

// Keeps only what the first output needs, so that the rest cannot stand in the way.
void Prune(GraphProto& graph, const std::vector<std::string>& kept) {
  Require(graph.output_size() > 0, "has no output");
  graph.mutable_output()->DeleteSubrange(1, graph.output_size() - 1);
  std::set<std::string> needed = {graph.output(0).name()};
  const auto is_dead = [&](const NodeProto& node) {
    return std::ranges::none_of(node.output(), [&](const std::string& name) {
      return !name.empty() && needed.contains(name);
    });
  };
  const auto need_inputs = [&](const NodeProto& node) {
    needed.insert(node.input().begin(), node.input().end());
  };
  for (NodeProto& node : std::views::reverse(*graph.mutable_node())) {
    if (is_dead(node)) continue;
    need_inputs(node);
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) ForEachNode(*attribute.mutable_g(), need_inputs);
    }
  }
  google::protobuf::erase_if(*graph.mutable_node(), is_dead);
  needed.insert(kept.begin(), kept.end());
  const auto is_unused = [&](const auto& value) { return !needed.contains(value.name()); };
  google::protobuf::erase_if(*graph.mutable_initializer(), is_unused);
  google::protobuf::erase_if(*graph.mutable_input(), is_unused);
  graph.clear_value_info();
}

void CheckOperators(ModelProto& model) {
  const int64_t opset = OpsetOf(model);
  const int newest = ::onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
  Require(kOldestOpset <= opset && opset <= newest, "has operator set ", opset, ", but only ",
          kOldestOpset, " to ", newest, " are supported");
  std::set<std::string> missing;
  ForEachNode(*model.mutable_graph(), [&](const NodeProto& node) {
    if (IsStandardDomain(node.domain()) && AllOperators().contains(node.op_type())) return;
    missing.insert(
        Printable((IsStandardDomain(node.domain()) ? "" : node.domain() + ".") + node.op_type())
            .substr(0, 80));
  });
  Require(missing.empty(), "uses operators that lockstep does not have: ",
          absl::StrJoin(missing, ", ").substr(0, 4000));
  ForEachNode(*model.mutable_graph(), [&](NodeProto& node) {
    const ::onnx::OpSchema* schema =
        ::onnx::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(opset));
    Require(schema != nullptr, "uses ", node.op_type(), ", which operator set ", opset,
            " does not have");
    schema->Verify(node);
    node.clear_doc_string();
    node.clear_metadata_props();
  });
}

// Whether the bytes are a model. Their entries are counted first, since parsing allocates each.
bool Parse(std::string_view bytes, ModelProto& model) {
  if (std::ssize(bytes) > kMaxFileBytes) return false;
  // Bytes that are no message at all count as entries.
  Require(job::CountEntries(bytes, *ModelProto::descriptor()) <= kMaxEntries,
          "is not an ONNX file, or has over ", WithCommas(kMaxEntries),
          " nodes, attributes and other entries");
  return model.ParseFromString(bytes);
}

// Functions that call functions can expand to any size.
class InlinedSize {
 public:
  explicit InlinedSize(const ModelProto& model) {
    for (const ::onnx::FunctionProto& function : model.functions()) {
      const std::string body = function.SerializeAsString();
      functions_[{function.domain(), function.name()}].push_back(
          {&function, job::CountEntries(body, *function.GetDescriptor()), std::ssize(body)});
    }
  }

  void Add(const google::protobuf::RepeatedPtrField<NodeProto>& nodes, int depth = 0) {
    Require(depth < 32, "has functions that are nested too deeply");
    for (const NodeProto& node : nodes) {
      Require(++nodes_ <= kMaxNodes, "has over ", WithCommas(kMaxNodes), " nodes");
      for (const Function& function : functions_[{node.domain(), node.op_type()}]) {
        entries_ += function.entries;
        bytes_ += function.bytes;
        Require(entries_ <= kMaxEntries && bytes_ <= kMaxFileBytes,
                "has functions that expand to over ", WithCommas(kMaxEntries),
                " nodes, attributes and other entries, or to over 2 GiB");
        Add(function.proto->node(), depth + 1);
      }
      for (const AttributeProto& attribute : node.attribute()) Add(attribute.g().node(), depth + 1);
    }
  }

 private:
  struct Function {
    const ::onnx::FunctionProto* proto;
    int64_t entries;
    int64_t bytes;
  };

  // By domain and name, which overloads share.
  std::map<std::pair<std::string_view, std::string_view>, std::vector<Function>> functions_;
  int64_t nodes_ = 0;
  // These are of the functions' bodies, once for each call.
  int64_t entries_ = 0;
  int64_t bytes_ = 0;
};

Converted SplitOffWeights(ModelProto& model, const std::optional<Path>& folder) {
  Require(model.functions_size() <= 10'000, "has too many functions");
  InlinedSize(model).Add(model.graph().node());
  if (model.functions_size() > 0) ::onnx::inliner::InlineLocalFunctions(model);
  GraphProto& graph = *model.mutable_graph();
  const int outputs = graph.output_size();
  SortNodes(graph);
  Prune(graph, LinesUnder(model, kKeptKey));
  CheckOperators(model);
  for (TensorProto& tensor : *graph.mutable_initializer()) ReadExternalData(tensor, folder);
  ForEachNode(graph, [&](NodeProto& node) {
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) ReadExternalData(*attribute.mutable_t(), folder);
    }
  });
  const bool folded = LinesUnder(model, kStateKey).empty() && HasFoldedBatchNorm(graph);
  Converted converted = {.warnings = ChooseState(model), .has_folded_batch_norm = folded};
  if (outputs > 1)
    converted.warnings.push_back(absl::StrCat("warning: of the model's ", outputs,
                                              " outputs only the first, ",
                                              Quoted(graph.output(0).name()), ", is trained"));

  const OnnxModel program = ProgramOf(model);
  StoredTensors stored;
  std::list<std::vector<float>> values;
  for (TensorProto& tensor : *graph.mutable_initializer()) {
    const auto state = program.tensors.find(tensor.name());
    if (state == program.tensors.end()) continue;
    stored[state->first] = {"F32", state->second.shape,
                            ViewOf(values.emplace_back(ElementsOf<float>(tensor)))};
    TensorProto empty;
    empty.set_name(state->first);
    *empty.mutable_dims() = tensor.dims();
    tensor.Swap(&empty);
  }
  constexpr int64_t kMaxGraphBytes = kMaxSafetensorsHeaderBytes * 5 / 8;
  Require(std::cmp_less_equal(model.ByteSizeLong(), kMaxGraphBytes),
          "its nodes and constants take over ", FormatBytes(kMaxGraphBytes));
  converted.weights = SerializeSafetensors(
      stored, {{kOnnxKey, absl::StrCat(kFormat, absl::Base64Escape(model.SerializeAsString()))}});
  return converted;
}

absl::StatusOr<std::string> EncodedIn(std::string_view weights) {
  ASSIGN_OR_RETURN(Metadata metadata, ParseSafetensorsMetadata(weights));
  if (!metadata.contains(kOnnxKey)) return BadInput("the job's weights came without the model");
  return std::move(metadata[kOnnxKey]);
}

absl::StatusOr<OnnxModel> Decode(std::string_view encoded) try {
  std::string bytes;
  ModelProto model;
  if (!absl::ConsumePrefix(&encoded, kFormat) || !absl::Base64Unescape(encoded, &bytes) ||
      !Parse(bytes, model)) {
    return BadInput(
        "the model in the job's weights is damaged, or from a later version of lockstep");
  }
  CheckOperators(model);
  return ProgramOf(model);
} catch (const std::runtime_error& error) {
  return BadInput(Printable(error.what()));
}

}  // namespace

bool IsOnnx(std::string_view file) {
  return file.size() < 9 || file[8] != '{' || file.substr(4, 4) != std::string_view("\0\0\0\0", 4);
}

absl::StatusOr<Converted> Convert(std::string_view file, const std::optional<Path>& folder) try {
  if (file.starts_with("PK\x03\x04"))
    return BadInput("is a PyTorch or Keras file; export it to ONNX, or use lockstep.fit in Python");
  if (file.starts_with("version https://git-lfs"))
    return BadInput("is only a Git LFS pointer; run `git lfs pull`");
  ModelProto model;
  if (!Parse(file, model) || !model.has_graph())
    return BadInput("is not an ONNX file, or is cut short");
  return SplitOffWeights(model, folder);
} catch (const std::exception& error) {
  return BadInput(Printable(error.what()));
}

absl::Status Converted::CheckTrainable(bool allow_folded_batch_norm) const {
  if (!has_folded_batch_norm || allow_folded_batch_norm) return absl::OkStatus();
  return BadInput(
      "was exported for inference, with BatchNorm folded into its convolutions, and would "
      "train without it; export it in training mode, or set model.allow_folded_batch_norm");
}

absl::StatusOr<OnnxModel> ProgramIn(std::string_view weights) {
  ASSIGN_OR_RETURN(const std::string encoded, EncodedIn(weights));
  return Decode(encoded);
}

absl::StatusOr<std::shared_ptr<const Imported>> ModelIn(std::string_view weights,
                                                        bool loss_has_sigmoid) {
  ASSIGN_OR_RETURN(std::string encoded, EncodedIn(weights));
  ASSIGN_OR_RETURN(OnnxModel program, Decode(encoded));
  if (program.input.empty()) return BadInput("has no input");
  return std::make_shared<Classifier>(std::move(program), std::move(encoded), loss_has_sigmoid);
}

}  // namespace lockstep::model::onnx
