#include "job/schema.h"

#include <algorithm>

#include "base/text.h"

namespace lockstep::job {

ops::Field TargetsField(const ops::Shape& shape) { return {"targets", ops::DType::kF32, shape}; }

ops::Schema ImageSchema(const ops::Shape& image, const ops::Shape& targets) {
  ops::Schema schema = {{"labels", ops::DType::kI32}, {"images", ops::DType::kF32, image}};
  if (!targets.empty()) schema.push_back(TargetsField(targets));
  return schema;
}

ops::Schema TextSchema(bool causal, int64_t targets) {
  using enum ops::DType;
  const auto by_token = [](const char* name, ops::Shape shape = {}) {
    return ops::Field{name, kI32, std::move(shape), 0, true};
  };
  ops::Schema schema = {by_token("tokens"), by_token("positions"), by_token("spans", {2})};
  if (causal) {
    schema.insert(schema.end(), {by_token("labels"),
                                 {"scale", kF32, {1}, -1, true},
                                 {"count", kF32, {1}, -1, true},
                                 {"key_rows", kI32, {}, 1, true}});
  } else {
    schema.insert(schema.end(), {{"labels", kI32}, {"starts", kI32}});
  }
  if (targets > 0) schema.push_back(TargetsField({targets}));
  return schema;
}

absl::StatusOr<ops::Schema> SchemaOf(
    const google::protobuf::RepeatedPtrField<v1::DataField>& fields) {
  constexpr int kMaxFields = 256;
  constexpr int64_t kMaxElements = 1 << 26;
  if (fields.empty() || fields.size() > kMaxFields)
    return BadInput("must have from 1 to ", Count(kMaxFields, "field"));
  ops::Schema schema;
  for (const v1::DataField& given : fields) {
    const ops::Field& field = schema.emplace_back(
        Printable(given.name().substr(0, 200)),
        given.type() == v1::ELEMENT_TYPE_FLOAT32 ? ops::DType::kF32 : ops::DType::kI32,
        ops::Shape(given.shape().begin(), given.shape().end()),
        given.has_length() ? given.length() : -1);
    if (given.length() < 0 || given.length() >= std::ssize(ops::Lengths()))
      return BadInput("has over ", ops::Lengths().size(), " lengths that vary apart");
    if (std::ranges::any_of(field.shape, [](int64_t size) { return size < 1; }) ||
        ops::Elements(field.shape) > kMaxElements) {
      return BadInput(Quoted(field.name), " is ", ops::ToString(field.shape),
                      ", but a field can have from 1 to ", Count(kMaxElements, "element"));
    }
  }
  return schema;
}

}  // namespace lockstep::job
