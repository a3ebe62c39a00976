// Changes to a program's bytes seldom leave a program, so these change one field of the message.

#include <random>

#include "lockstep/v1/program.pb.h"
#include "tests/fuzz/readers.h"

namespace lockstep::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void Mutate(v1::CapturedProgram& program) {
    if (program.graphs().empty() || Below(5) == 0) return MutateAnyField(program);
    v1::CapturedGraph& graph = *program.mutable_graphs(Below(program.graphs_size()));
    if (graph.nodes().empty() || graph.sizes().empty() || Below(6) == 0)
      return MutateAnyField(graph);
    const int index = Below(graph.nodes_size());
    v1::CapturedNode& node = *graph.mutable_nodes(index);
    switch (Below(5)) {
      case 0:
        return node.set_op(graph.nodes(Below(graph.nodes_size())).op());
      case 1:
        if (!node.inputs().empty()) node.set_inputs(Below(node.inputs_size()), Below(index + 1));
        return;
      case 2:
        return MutateAnyField(node);
      default:
        // Sizes are shared, and a changed one would be refused at the first node that reads it.
        if (node.integers().empty()) return;
        node.set_integers(Below(node.integers_size()), graph.sizes_size());
        graph.add_sizes()->set_number(Near(Below(8)));
    }
  }

 private:
  int Below(int bound) { return static_cast<int>(random_() % bound); }

  int64_t Near(int64_t value) {
    const uint64_t power = uint64_t{1} << Below(64);
    const std::array<uint64_t, 8> choices = {0,     1,         ~0ULL, value + 1ULL, value - 1ULL,
                                             power, power - 1, -power};
    return static_cast<int64_t>(choices[Below(choices.size())]);
  }

  void MutateAnyField(Message& message) {
    const auto& reflection = *message.GetReflection();
    const FieldDescriptor* field =
        message.GetDescriptor()->field(Below(message.GetDescriptor()->field_count()));
    if (!field->is_repeated()) return MutateScalar(message, field);
    const int size = reflection.FieldSize(message, field);
    if (field->is_map() || size == 0) return;
    const int index = Below(size);
    if (Below(8) == 0) return reflection.RemoveLast(&message, field);
    if (Below(8) == 0) return reflection.SwapElements(&message, field, index, Below(size));
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return MutateAnyField(*reflection.MutableRepeatedMessage(&message, field, index));
      case FieldDescriptor::CPPTYPE_INT32: {
        const int32_t old = reflection.GetRepeatedInt32(message, field, index);
        if (Below(4) == 0) return reflection.AddInt32(&message, field, old);
        return reflection.SetRepeatedInt32(&message, field, index, static_cast<int32_t>(Near(old)));
      }
      case FieldDescriptor::CPPTYPE_INT64: {
        const int64_t old = reflection.GetRepeatedInt64(message, field, index);
        if (Below(4) == 0) return reflection.AddInt64(&message, field, 1);
        return reflection.SetRepeatedInt64(&message, field, index, Near(old));
      }
      case FieldDescriptor::CPPTYPE_FLOAT: {
        constexpr std::array kOdd = {0.0F, -1.0F, 1.0F, 1e38F, INFINITY, NAN};
        return reflection.SetRepeatedFloat(&message, field, index, kOdd[Below(kOdd.size())]);
      }
      default:
        return;
    }
  }

  void MutateScalar(Message& message, const FieldDescriptor* field) {
    const auto& reflection = *message.GetReflection();
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return reflection.SetInt32(&message, field,
                                   static_cast<int32_t>(Near(reflection.GetInt32(message, field))));
      case FieldDescriptor::CPPTYPE_INT64:
        return reflection.SetInt64(&message, field, Near(reflection.GetInt64(message, field)));
      case FieldDescriptor::CPPTYPE_BOOL:
        return reflection.SetBool(&message, field, !reflection.GetBool(message, field));
      case FieldDescriptor::CPPTYPE_ENUM:
        return reflection.SetEnumValue(&message, field,
                                       Below(field->enum_type()->value_count() + 1));
      default:
        return reflection.ClearField(&message, field);
    }
  }

  std::mt19937 random_;
};

}  // namespace

std::string MutateProgram(Bytes bytes, unsigned seed) {
  v1::CapturedProgram program;
  if (!program.ParseFromString(bytes)) return std::string(bytes);
  Mutator(seed).Mutate(program);
  return program.SerializeAsString();
}

}  // namespace lockstep::fuzz
