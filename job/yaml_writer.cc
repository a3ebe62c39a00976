#include "job/yaml_writer.h"

#include <vector>

#include <yaml-cpp/emitter.h>

#include "job/fields.h"

namespace lockstep::job {
namespace {

void WriteMessage(const Message& message, YAML::Emitter& out);

void WriteValue(const Message& message, const Field& field, int index, YAML::Emitter& out) {
  const auto& reflection = *message.GetReflection();
  if (field.cpp_type() == Field::CPPTYPE_MESSAGE) {
    // A layer or a transform takes one line.
    if (field.real_containing_oneof() != nullptr) out << YAML::Flow;
    WriteMessage(field.is_repeated() ? reflection.GetRepeatedMessage(message, &field, index)
                                     : reflection.GetMessage(message, &field),
                 out);
    return;
  }
  // Free text is quoted, or another reader could take a job named `no` for false.
  if (field.cpp_type() == Field::CPPTYPE_STRING && RuleOf(field).choices().empty()) {
    out << YAML::DoubleQuoted;
  }
  out << ScalarText(message, field, index);
}

void WriteMessage(const Message& message, YAML::Emitter& out) {
  std::vector<const Field*> fields;
  message.GetReflection()->ListFields(message, &fields);
  if (fields.empty()) out << YAML::Flow;
  out << YAML::BeginMap;
  for (const Field* field : fields) {
    out << YAML::Key << std::string(field->name()) << YAML::Value;
    if (!field->is_repeated()) {
      WriteValue(message, *field, 0, out);
      continue;
    }
    if (field->cpp_type() != Field::CPPTYPE_MESSAGE) out << YAML::Flow;
    out << YAML::BeginSeq;
    for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
      WriteValue(message, *field, i, out);
    }
    out << YAML::EndSeq;
  }
  out << YAML::EndMap;
}

}  // namespace

std::string ToYaml(const v1::JobSpec& spec) {
  YAML::Emitter out;
  WriteMessage(spec, out);
  return absl::StrCat(out.c_str(), "\n");
}

}  // namespace lockstep::job
