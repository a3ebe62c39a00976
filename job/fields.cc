#include "job/fields.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include "base/text.h"

namespace lockstep::job {
namespace {

// The shortest text that reads back the same, with the point that YAML 1.1 wants before an
// exponent.
std::string FormatDouble(double value) {
  std::array<char, 32> buffer{};
  std::string text(
      buffer.data(),
      std::to_chars(buffer.begin(), buffer.end(), value, std::chars_format::general).ptr);
  if (const size_t e = text.find('e'); e != std::string::npos && text.find('.') > e) {
    text.insert(e, ".0");
  }
  return text;
}

absl::Status NotANumber(std::string_view what, std::string_view text) {
  const bool comma = text.find(',') != std::string_view::npos;
  return BadInput("expected ", what, ", but found ", Quoted(text),
                  comma ? "; write numbers without commas, and lists in [brackets]" : "");
}

std::string WithoutUnderscores(std::string_view text) {
  return absl::StrReplaceAll(text, {{"_", ""}});
}

absl::StatusOr<double> ParseDouble(std::string_view text) {
  double value = 0;
  if (absl::SimpleAtod(WithoutUnderscores(text), &value) && std::isfinite(value)) return value;
  return NotANumber("a number", text);
}

template <class Integer>
absl::StatusOr<Integer> ParseInteger(std::string_view text) {
  if (Integer value = 0; absl::SimpleAtoi(WithoutUnderscores(text), &value)) return value;
  const absl::StatusOr<double> real = ParseDouble(text);
  if (!real.ok() || *real != std::floor(*real)) return NotANumber("a whole number", text);
  using Limits = std::numeric_limits<Integer>;
  if (*real < static_cast<double>(Limits::min()) ||
      *real > std::min(static_cast<double>(Limits::max()), 0x1p53)) {
    return BadInput(Quoted(text), " is out of range");
  }
  return static_cast<Integer>(*real);
}

absl::StatusOr<int32_t> ParseCount(std::string_view text, const std::string& unlimited) {
  absl::StatusOr<int32_t> count = ParseInteger<int32_t>(text);
  if (unlimited.empty() || count.value_or(0) > 0) return count;
  if (LooseName(text) == unlimited) return -1;
  return NotANumber("a whole number above 0, or " + unlimited, text);
}

// Only their punctuation tells regnet_x_16gf from regnet_x_1_6gf: what fits both is left as it is.
std::string InCanonicalSpelling(std::string_view text, const Field& field) {
  std::vector<std::string> alike;
  for (const std::string& choice : RuleOf(field).choices()) {
    if (absl::EqualsIgnoreCase(choice, text)) return choice;
    if (LooseName(choice) == LooseName(text)) alike.push_back(choice);
  }
  return alike.size() == 1 ? alike[0] : std::string(text);
}

}  // namespace

absl::StatusOr<bool> ParseBool(std::string_view text) {
  const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return BadInput("expected true or false, but found ", Quoted(text));
}

const v1::FieldRule& RuleOf(const Field& field) { return field.options().GetExtension(v1::rule); }

bool Has(const Message& message, const Field& field) {
  const auto& reflection = *message.GetReflection();
  return field.is_repeated() ? reflection.FieldSize(message, &field) > 0
                             : reflection.HasField(message, &field);
}

bool IsEmptyList(const Message& message, const Field& field) {
  const std::string& kind = RuleOf(field).when_empty();
  if (kind.empty() || message.GetReflection()->FieldSize(message, &field) != 1) return false;
  return Has(message.GetReflection()->GetRepeatedMessage(message, &field, 0),
             *field.message_type()->FindFieldByName(kind));
}

bool IsOn(const Message& message, const Field& field) {
  if (!Has(message, field)) return false;
  return field.message_type() != nullptr || ParseBool(ScalarText(message, field, 0)).value_or(true);
}

bool Applies(const Message& message, const Field& field) {
  const auto& kinds = RuleOf(field).only_for();
  if (kinds.empty()) return true;
  const std::string kind =
      ScalarText(message, *message.GetDescriptor()->FindFieldByName("kind"), 0);
  return std::ranges::find(kinds, kind) != kinds.end();
}

const Field* FindField(const MessageType& type, std::string_view key) {
  const std::string wanted = LooseName(key);
  const auto matches = [&](std::string_view name) { return LooseName(name) == wanted; };
  for (int i = 0; i < type.field_count(); ++i) {
    const Field& field = *type.field(i);
    if (matches(field.name()) || std::ranges::any_of(RuleOf(field).aliases(), matches))
      return &field;
  }
  return nullptr;
}

std::string Child(std::string_view path, std::string_view key) {
  return absl::StrCat(path, path.empty() ? "" : ".", key);
}

std::string ScalarText(const Message& message, const Field& field, int index) {
  using Reflection = google::protobuf::Reflection;
  const auto get = [&](auto single, auto repeated) {
    const Reflection& reflection = *message.GetReflection();
    return field.is_repeated() ? (reflection.*repeated)(message, &field, index)
                               : (reflection.*single)(message, &field);
  };
  switch (field.cpp_type()) {
    case Field::CPPTYPE_INT32: {
      const int32_t value = get(&Reflection::GetInt32, &Reflection::GetRepeatedInt32);
      const std::string& word = RuleOf(field).unlimited();
      return value == -1 && !word.empty() ? word : absl::StrCat(value);
    }
    case Field::CPPTYPE_INT64:
      return absl::StrCat(get(&Reflection::GetInt64, &Reflection::GetRepeatedInt64));
    case Field::CPPTYPE_UINT64:
      return absl::StrCat(get(&Reflection::GetUInt64, &Reflection::GetRepeatedUInt64));
    case Field::CPPTYPE_DOUBLE:
      return FormatDouble(get(&Reflection::GetDouble, &Reflection::GetRepeatedDouble));
    case Field::CPPTYPE_BOOL:
      return get(&Reflection::GetBool, &Reflection::GetRepeatedBool) ? "true" : "false";
    default:
      return get(&Reflection::GetString, &Reflection::GetRepeatedString);
  }
}

absl::Status AssignScalar(std::string_view text, const Field& field, Message& message) {
  using Reflection = google::protobuf::Reflection;
  const auto assign = [&]<class T>(absl::StatusOr<T> value,
                                   void (Reflection::*set)(Message*, const Field*, T) const,
                                   void (Reflection::*add)(Message*, const Field*, T) const) {
    if (value.ok()) {
      (message.GetReflection()->*(field.is_repeated() ? add : set))(&message, &field, *value);
    }
    return value.status();
  };
  switch (field.cpp_type()) {
    case Field::CPPTYPE_INT32:
      return assign(ParseCount(text, RuleOf(field).unlimited()), &Reflection::SetInt32,
                    &Reflection::AddInt32);
    case Field::CPPTYPE_INT64:
      return assign(ParseInteger<int64_t>(text), &Reflection::SetInt64, &Reflection::AddInt64);
    case Field::CPPTYPE_UINT64:
      return assign(ParseInteger<uint64_t>(text), &Reflection::SetUInt64, &Reflection::AddUInt64);
    case Field::CPPTYPE_DOUBLE:
      return assign(ParseDouble(text), &Reflection::SetDouble, &Reflection::AddDouble);
    case Field::CPPTYPE_BOOL:
      return assign(ParseBool(text), &Reflection::SetBool, &Reflection::AddBool);
    default:
      return assign(absl::StatusOr<std::string>(InCanonicalSpelling(text, field)),
                    &Reflection::SetString, &Reflection::AddString);
  }
}

}  // namespace lockstep::job
