#include "model/onnx/export.h"

#include <algorithm>
#include <set>

#include <absl/strings/str_join.h>

#include "base/status.h"
#include "base/version.h"
#include "job/schema.h"
#include "model/onnx/messages.h"

namespace lockstep::model::onnx {
namespace {

using Integers = TraceNode::Integers;

void Fill(TensorProto& tensor, const Shape& shape, TensorProto::DataType type,
          std::string_view bytes) {
  tensor.mutable_dims()->Assign(shape.begin(), shape.end());
  tensor.set_data_type(type);
  tensor.set_raw_data(bytes);
}

void SetAttribute(NodeProto& node, const std::string& name, const TraceNode::Attribute& value) {
  AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    attribute.set_type(AttributeProto::INT);
    attribute.set_i(*integer);
  } else if (const auto* number = std::get_if<float>(&value)) {
    attribute.set_type(AttributeProto::FLOAT);
    attribute.set_f(*number);
  } else if (const auto* integers = std::get_if<Integers>(&value)) {
    attribute.set_type(AttributeProto::INTS);
    attribute.mutable_ints()->Assign(integers->begin(), integers->end());
  } else {
    attribute.set_type(AttributeProto::STRING);
    attribute.set_s(std::get<std::string>(value));
  }
}

// The first size is the batch's.
void Describe(::onnx::ValueInfoProto& value, const std::string& name, const Shape& shape) {
  value.set_name(name);
  auto& type = *value.mutable_type()->mutable_tensor_type();
  type.set_elem_type(TensorProto::FLOAT);
  for (const int64_t size : shape) type.mutable_shape()->add_dim()->set_dim_value(size);
  type.mutable_shape()->mutable_dim(0)->set_dim_param("batch");
}

// Then it learns masks.
bool ScoresEachPixel(const Program& model) {
  const ops::Schema& schema = model.schema();
  return schema.size() > job::kTargetsField && schema[job::kTargetsField].shape.size() == 2;
}

// It has the same steps for two samples and for three. Sizes that differ are made to follow the
// batch.
class Writer {
 public:
  Writer(const Program& model, ExportTrace two, ExportTrace three, GraphProto& graph)
      : model_(model),
        two_(std::move(two)),
        three_(std::move(three)),
        graph_(graph),
        names_(two_.steps.size()) {
    for (const StateTensor& tensor : model.tensors()) taken_.insert(tensor.name);
  }

  // Returns the state's tensors that it has used.
  std::set<std::string> Write() {
    std::vector<bool> needed(two_.steps.size());
    needed[two_.output] = true;
    for (int index = two_.output; index >= 0; --index) {
      for (const TraceNode::Operand& input : two_.steps[index].inputs) {
        if (needed[index] && std::holds_alternative<int>(input))
          needed[std::get<int>(input)] = true;
      }
    }
    // The input comes first, since any size may need it.
    for (const bool is_input : {true, false}) {
      for (int index = 0; index <= two_.output; ++index) {
        if (needed[index] && (two_.steps[index].op == "Input") == is_input)
          names_[index] = Add(index);
      }
    }
    Shape output = {1, model_.output_width()};
    if (ScoresEachPixel(model_)) output.insert(output.end(), {input_[2], input_[3]});
    Describe(*graph_.add_output(), names_[two_.output], output);
    return used_;
  }

 private:
  std::string UniqueName(const std::string& stem) {
    std::string name = stem;
    while (!taken_.insert(name).second) name = absl::StrCat(stem, "_", ++repeats_[stem]);
    return name;
  }

  NodeProto& AddNode(const std::string& op, const std::vector<std::string>& inputs,
                     const std::string& stem) {
    NodeProto& node = *graph_.add_node();
    node.set_op_type(op);
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    node.add_output(UniqueName(stem));
    node.set_name(node.output(0));
    return node;
  }

  std::string AddConstant(const Shape& shape, TensorProto::DataType type, std::string_view bytes) {
    NodeProto& node = AddNode("Constant", {}, "constant");
    AttributeProto& value = *node.add_attribute();
    value.set_name("value");
    value.set_type(AttributeProto::TENSOR);
    Fill(*value.mutable_t(), shape, type, bytes);
    return node.output(0);
  }

  std::string AddIntegers(const Integers& values) {
    return AddConstant({std::ssize(values)}, TensorProto::INT64, ViewOf(values));
  }

  std::string AddSizes(const std::string& op, Integers two, const Integers& three) {
    if (two == three) return AddIntegers(two);
    Integers slopes(two.size());
    for (size_t i = 0; i < two.size(); ++i) two[i] -= 2 * (slopes[i] = three[i] - two[i]);
    if (op == "Reshape") {
      for (size_t i = 0; i < two.size(); ++i) two[i] = slopes[i] != 0 ? -1 : two[i];
      return AddIntegers(two);
    }
    NodeProto& batch = AddNode("Shape", {graph_.input(0).name()}, "batch_size");
    SetAttribute(batch, "end", int64_t{1});
    return AddNode("Add",
                   {AddNode("Mul", {batch.output(0), AddIntegers(slopes)}, "sizes").output(0),
                    AddIntegers(two)},
                   "sizes")
        .output(0);
  }

  std::string Add(int index) {
    TraceNode& step = two_.steps[index];
    const auto take = [&]<class T>(const std::string& name, const T& otherwise) {
      const auto entry = step.attributes.extract(name);
      return entry ? std::get<T>(entry.mapped()) : otherwise;
    };
    if (step.op == "Declared") return *used_.insert(take("name", std::string())).first;
    if (step.op == "Constant")
      return AddConstant(take("shape", Shape()), TensorProto::FLOAT,
                         ViewOf(take("values", std::vector<float>())));
    if (step.op == "Input") {
      const Shape& sample = model_.schema()[job::kImagesField].shape;
      input_ = take("shape", Shape{1, sample[2], sample[0], sample[1]});
      Describe(*graph_.add_input(), UniqueName(take("name", std::string("images"))), input_);
      return graph_.input(0).name();
    }
    std::vector<std::string> inputs;
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const TraceNode::Operand& input = step.inputs[i];
      if (const auto* earlier = std::get_if<int>(&input)) inputs.push_back(names_[*earlier]);
      if (const auto* number = std::get_if<float>(&input))
        inputs.push_back(AddConstant({}, TensorProto::FLOAT, ViewOf(std::vector{*number})));
      if (const auto* sizes = std::get_if<Integers>(&input))
        inputs.push_back(
            AddSizes(step.op, *sizes, std::get<Integers>(three_.steps[index].inputs[i])));
    }
    NodeProto& node =
        AddNode(step.op, inputs,
                take("output", index == two_.output ? "logits"
                                                    : absl::StrCat("/", step.layer, "/", step.op)));
    for (const auto& [name, value] : step.attributes) SetAttribute(node, name, value);
    return node.output(0);
  }

  const Program& model_;
  ExportTrace two_;
  ExportTrace three_;
  GraphProto& graph_;
  Shape input_;
  std::vector<std::string> names_;
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
  std::set<std::string> used_;
};

absl::Status MoveDataOut(GraphProto& graph, const Path& file) {
  ASSIGN_OR_RETURN(PendingFile data, PendingFile::In(file.parent_path()));
  size_t offset = 0;
  for (TensorProto& tensor : *graph.mutable_initializer()) {
    const size_t length = tensor.raw_data().size();
    RETURN_IF_ERROR(data.Append(tensor.raw_data()));
    for (const auto& [key, value] :
         std::map<std::string, std::string>{{"location", file.filename()},
                                            {"offset", absl::StrCat(offset)},
                                            {"length", absl::StrCat(length)}}) {
      auto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    tensor.clear_raw_data();
    tensor.set_data_location(TensorProto::EXTERNAL);
    offset += length;
  }
  return data.Commit(file);
}

}  // namespace

absl::Status Export(const Program& model, const TensorReader& weights,
                    std::map<std::string, std::string> metadata, const Path& file) {
  ASSIGN_OR_RETURN(ExportTrace two, model.TraceForExport(2));
  ASSIGN_OR_RETURN(ExportTrace three, model.TraceForExport(3));
  if (!std::ranges::equal(two.steps, three.steps, {}, &TraceNode::op, &TraceNode::op))
    return absl::InternalError("the model changes with its batch size");
  ModelProto proto;
  proto.set_ir_version(9);
  proto.add_opset_import()->set_version(20);
  proto.set_producer_name("lockstep");
  proto.set_producer_version(kVersion);
  GraphProto& graph = *proto.mutable_graph();
  graph.set_name("classifier");
  const std::set<std::string> used = Writer(model, std::move(two), std::move(three), graph).Write();
  for (const StateTensor& tensor : model.tensors()) {
    if (!used.contains(tensor.name)) continue;
    TensorProto& initializer = *graph.add_initializer();
    initializer.set_name(tensor.name);
    ASSIGN_OR_RETURN(const std::vector<float> values, ToTorch(tensor, weights));
    Fill(initializer, tensor.shape, TensorProto::FLOAT, ViewOf(values));
  }
  metadata[kStateKey] = absl::StrJoin(used, "\n");
  for (const auto& [key, value] : metadata) {
    auto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  if (proto.ByteSizeLong() > size_t{3} << 29) {
    RETURN_IF_ERROR(MoveDataOut(graph, RealPath(file.string() + ".data")));
  }
  return WriteFileAtomically(file, proto.SerializeAsString());
}

}  // namespace lockstep::model::onnx
