#include "job/yaml_writer.h"

#include <vector>

#include <yaml-cpp/emitter.h>

#include "job/fields.h"

namespace lockstep::job {
namespace {

void WriteMessage(const Message& message, bool one_line, YAML::Emitter& out);

void WriteValue(const Message& message, const Field& field, int index, YAML::Emitter& out) {
  const auto& reflection = *message.GetReflection();
  if (field.cpp_type() == Field::CPPTYPE_MESSAGE) {
    // A layer or a transform takes one line.
    WriteMessage(field.is_repeated() ? reflection.GetRepeatedMessage(message, &field, index)
                                     : reflection.GetMessage(message, &field),
                 field.real_containing_oneof() != nullptr, out);
    return;
  }
  // Free text is quoted, or another reader could take a job named `no` for false.
  if (field.cpp_type() == Field::CPPTYPE_STRING && RuleOf(field).choices().empty()) {
    out << YAML::DoubleQuoted;
  }
  out << ScalarText(message, field, index);
}

void WriteMessage(const Message& message, bool one_line, YAML::Emitter& out) {
  std::vector<const Field*> fields;
  message.GetReflection()->ListFields(message, &fields);
  out << (one_line || fields.empty() ? YAML::Flow : YAML::Block) << YAML::BeginMap;
  for (const Field* field : fields) {
    out << YAML::Key << std::string(field->name()) << YAML::Value;
    if (!field->is_repeated()) {
      WriteValue(message, *field, 0, out);
      continue;
    }
    const int size =
        IsEmptyList(message, *field) ? 0 : message.GetReflection()->FieldSize(message, field);
    out << (field->message_type() == nullptr || size == 0 ? YAML::Flow : YAML::Block)
        << YAML::BeginSeq;
    for (int i = 0; i < size; ++i) WriteValue(message, *field, i, out);
    out << YAML::EndSeq;
  }
  out << YAML::EndMap;
}

}  // namespace

std::string ToYaml(const v1::JobSpec& spec) {
  YAML::Emitter out;
  WriteMessage(spec, false, out);
  return absl::StrCat(out.c_str(), "\n");
}

std::string ToYamlLine(const v1::Transform& transform) {
  YAML::Emitter out;
  WriteMessage(transform, false, out);
  return out.c_str();
}

}  // namespace lockstep::job
