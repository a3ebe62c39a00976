#include "job/reference.h"

#include <cmath>
#include <set>
#include <vector>

#include <absl/strings/str_join.h>

#include "base/text.h"
#include "job/fields.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::job {
namespace {

std::string Values(const Field& field) {
  const v1::FieldRule& rule = RuleOf(field);
  if (!rule.choices().empty()) return absl::StrCat("`", absl::StrJoin(rule.choices(), "`, `"), "`");
  std::string values = "whole number";
  if (field.cpp_type() == Field::CPPTYPE_MESSAGE) values = field.is_repeated() ? "list" : "";
  if (field.cpp_type() == Field::CPPTYPE_BOOL) values = "`true`, `false`";
  if (field.cpp_type() == Field::CPPTYPE_STRING) values = rule.path() ? "path" : "text";
  if (field.cpp_type() == Field::CPPTYPE_DOUBLE) values = "number";
  if (field.is_repeated() && field.cpp_type() != Field::CPPTYPE_MESSAGE) values += "s";
  // Bounds that only keep a float finite would be noise here.
  const auto bound = [&](bool has, std::string_view relation, double value) {
    if (!has || value <= -1e30 || value >= 1e30) return;
    absl::StrAppend(&values, relation,
                    value >= 1 && value == std::floor(value)
                        ? WithCommas(static_cast<int64_t>(value))
                        : absl::StrCat(value));
  };
  bound(rule.has_min(), " from ", rule.min());
  bound(rule.has_above(), " above ", rule.above());
  bound(rule.has_max(), " to ", rule.max());
  bound(rule.has_below(), " to below ", rule.below());
  if (!rule.unlimited().empty()) absl::StrAppend(&values, ", or `", rule.unlimited(), "`");
  return values;
}

void AppendRows(const MessageType& type, const std::string& prefix,
                std::set<const MessageType*>& shown, std::string& table) {
  if (!shown.insert(&type).second) return;
  for (int i = 0; i < type.field_count(); ++i) {
    const Field& field = *type.field(i);
    const v1::FieldRule& rule = RuleOf(field);
    const std::string path = Child(prefix, field.name());
    const MessageType* inner = field.message_type();
    if (inner == nullptr || inner->field_count() == 0 || !rule.help().empty()) {
      std::string fallback = rule.required() ? "required" : "";
      if (!rule.default_value().empty()) fallback = absl::StrCat("`", rule.default_value(), "`");
      std::vector<std::string> notes;
      if (!rule.only_for().empty()) {
        notes.push_back(absl::StrCat("For `", absl::StrJoin(rule.only_for(), "` and `"), "`."));
      }
      if (!rule.help().empty()) notes.push_back(rule.help());
      absl::StrAppend(&table, "| `", path, rule.shorthand() ? "` † | " : "` | ", Values(field),
                      " | ", fallback, " | ", absl::StrJoin(notes, " "), " |\n");
    }
    // Nobody writes an architecture out by hand.
    if (inner != nullptr && inner != v1::Transformer::descriptor())
      AppendRows(*inner, field.is_repeated() ? path + ".N" : path, shown, table);
  }
}

}  // namespace

std::string KeyReference() {
  std::string table = "| Key | Values | Default | Notes |\n|---|---|---|---|\n";
  std::set<const MessageType*> shown;
  AppendRows(*v1::JobSpec::descriptor(), "", shown, table);
  return table + "\n† A plain value in place of the enclosing mapping sets this key: `pad: 2`.\n";
}

}  // namespace lockstep::job
