#include "job/changes.h"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include <absl/strings/str_join.h>

#include "base/text.h"
#include "job/fields.h"
#include "job/recipe.h"

namespace lockstep::job {
namespace {

constexpr char kNotSet[] = "not set";

// Every other key is taken to change the result, and so is any that is added.
std::vector<std::string_view> NotInResult(const v1::JobSpec& a, const v1::JobSpec& b) {
  std::vector<std::string_view> keys = {
      "project",     "name",           "tags",          "webhook",
      "share_with",  "priority",       "max_seconds",   "log",
      "checkpoint",  "profile",        "spot_checks",   "sync.servers",
      "sync.zero",   "workers.labels", "workers.gpu",   "data.threads",
      "data.tokens", "data.table",     "data.pictures", "model.allow_folded_batch_norm"};
  // A job that records no order has the tree.
  if (a.sync().order() != "chain" && b.sync().order() != "chain") keys.emplace_back("sync.order");
  // Evaluations decide when such a job ends.
  if (!a.has_early_stopping() && !b.has_early_stopping())
    keys.insert(keys.end(), {"eval", "metrics"});
  // Without the guarantee, each worker rounds, compresses, adds or steps on its own.
  if (WhyNotReproducible(a).empty() || WhyNotReproducible(b).empty())
    keys.insert(keys.end(), {"workers", "sync.kind"});
  return keys;
}

// A checkpoint replaces the first six, and knows its device and its data by what they are.
constexpr auto kFreeOnResume = std::to_array<std::string_view>(
    {"model.weights", "model.pretrained", "model.onnx", "model.program", "model.config",
     "model.tokenizer", "device", "data.path", "data.eval_path", "data.dataset"});

// These give the tensors, or the number of steps, their meaning.
constexpr auto kFixedOnResume = std::to_array<std::string_view>(
    {"task", "model", "optimizer.kind", "optimizer.centered", "batch_size", "steps_per_epoch",
     "data.drop_last", "data.synthetic", "start_epoch"});

std::string ValueText(const Message& message, const Field& field) {
  if (!Has(message, field)) return kNotSet;
  if (IsEmptyList(message, field)) return "[]";
  if (field.message_type() != nullptr && !field.is_repeated()) return "set";
  if (!field.is_repeated()) return ScalarText(message, field, 0);
  const int size = message.GetReflection()->FieldSize(message, &field);
  if (field.message_type() != nullptr) return Count(size, "item");
  std::vector<std::string> items(size);
  for (int i = 0; i < size; ++i) items[i] = ScalarText(message, field, i);
  return size == 1 ? items[0] : absl::StrCat("[", absl::StrJoin(items, ", "), "]");
}

// For a layer or a transform, which of them it is. Otherwise "".
std::string_view KindOf(const Message& message) {
  const MessageType& type = *message.GetDescriptor();
  if (type.real_oneof_decl_count() != 1 || type.oneof_decl(0)->name() != "kind") return "";
  const Field* kind = message.GetReflection()->GetOneofFieldDescriptor(message, type.oneof_decl(0));
  return kind == nullptr ? kNotSet : kind->name();
}

void Compare(const Message& a, const Message& b, const std::string& path,
             std::vector<Difference>& found) {
  if (KindOf(a) != KindOf(b)) {
    found.push_back({path, std::string(KindOf(a)), std::string(KindOf(b))});
    return;
  }
  const auto& reflection = *a.GetReflection();
  for (int i = 0; i < a.GetDescriptor()->field_count(); ++i) {
    const Field& field = *a.GetDescriptor()->field(i);
    const Difference values = {Child(path, field.name()), ValueText(a, field), ValueText(b, field)};
    if (values.before != values.after) {
      found.push_back(values);
    } else if (field.message_type() != nullptr && field.is_repeated()) {
      for (int j = 0; j < reflection.FieldSize(a, &field); ++j) {
        Compare(reflection.GetRepeatedMessage(a, &field, j),
                reflection.GetRepeatedMessage(b, &field, j), Child(values.path, absl::StrCat(j)),
                found);
      }
    } else if (field.message_type() != nullptr && Has(a, field)) {
      Compare(reflection.GetMessage(a, &field), reflection.GetMessage(b, &field), values.path,
              found);
    }
  }
}

void Flatten(const Message& message, const std::string& path, std::vector<Setting>& settings) {
  if (!KindOf(message).empty()) settings.emplace_back(path, KindOf(message));
  const auto& reflection = *message.GetReflection();
  std::vector<const Field*> fields;
  reflection.ListFields(message, &fields);
  for (const Field* field : fields) {
    const std::string child = Child(path, field->name());
    if (field->message_type() == nullptr) {
      settings.emplace_back(child, ValueText(message, *field));
    } else if (!field->is_repeated()) {
      Flatten(reflection.GetMessage(message, field), child, settings);
    } else {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
        Flatten(reflection.GetRepeatedMessage(message, field, i), Child(child, absl::StrCat(i)),
                settings);
      }
    }
  }
}

}  // namespace

bool IsUnder(std::string_view path, std::span<const std::string_view> roots) {
  return std::ranges::any_of(roots, [&](std::string_view root) {
    return path.starts_with(root) && (path.size() == root.size() || path[root.size()] == '.');
  });
}

std::vector<Setting> Settings(const v1::JobSpec& spec) {
  std::vector<Setting> settings;
  Flatten(spec, "", settings);
  return settings;
}

std::vector<Difference> DifferencesInResult(const v1::JobSpec& before, const v1::JobSpec& after) {
  std::vector<Difference> found;
  Compare(before, after, "", found);
  const std::vector<std::string_view> ignored = NotInResult(before, after);
  std::erase_if(found, [&](const Difference& it) { return IsUnder(it.path, ignored); });
  return found;
}

absl::StatusOr<std::vector<std::string>> ChangesOnResume(const v1::JobSpec& before,
                                                         const v1::JobSpec& after, int64_t steps) {
  const bool same_moments = UpdateRuleOf(before).moments() == UpdateRuleOf(after).moments();
  std::vector<std::string> changes;
  for (const auto& [path, was, is] : DifferencesInResult(before, after)) {
    if (IsUnder(path, kFreeOnResume)) continue;
    if (IsUnder(path, kFixedOnResume) || path == "ema" ||
        (path == "optimizer.momentum" && !same_moments)) {
      return BadInput(
          path, ": is ", is, ", but was ", was, " in the checkpoint",
          path.starts_with("model.") ? "" : "; to take only its weights, give it as model.weights");
    }
    changes.push_back(absl::StrCat(path, ": from ", was, " to ", is, " at step ", steps));
  }
  return changes;
}

}  // namespace lockstep::job
