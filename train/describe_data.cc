#include "train/describe_data.h"

#include <absl/strings/str_format.h>

#include "base/text.h"
#include "data/targets.h"
#include "job/yaml_writer.h"

namespace lockstep::train {
namespace {

std::string DescribeClasses(const data::Splits& splits) {
  const int64_t classes =
      std::max(std::ssize(splits.class_names), splits.targets ? 0 : splits.train->classes());
  std::vector<int64_t> counts(classes);
  for (int64_t index = 0; index < splits.train->size(); ++index) {
    const int32_t label = splits.train->Label(index);
    for (const int32_t own : splits.targets
                                 ? std::span<const int32_t>(splits.targets->classes[label])
                                 : std::span(&label, 1))
      ++counts[own];
  }
  std::vector<std::string> names;
  for (int64_t i = 0; i < classes; ++i) {
    if (counts[i] == 0) continue;
    names.push_back(absl::StrCat(
        i < std::ssize(splits.class_names) ? splits.class_names[i].substr(0, 60) : absl::StrCat(i),
        " (", WithCommas(counts[i]), ")"));
  }
  return absl::StrCat(WithCommas(std::ssize(names)),
                      names.size() == 1 ? " class: " : " classes: ", FirstFew(names, 12));
}

// It is "" for text whose own notes say it.
std::string DescribeLabels(const Setup& setup) {
  const data::Splits& splits = setup.splits;
  if (setup.task() == job::Task::kRegression) {
    const data::Targets& targets = *splits.targets;
    std::vector<std::string> parts;
    parts.reserve(targets.names.size());
    for (int64_t i = 0; i < targets.width(); ++i) {
      parts.push_back(absl::StrFormat("%s, with a mean of %.6g and a standard deviation of %.6g",
                                      Quoted(targets.names[i]), targets.means[i],
                                      targets.deviations[i]));
    }
    return "learning " + FirstFew(parts, 4);
  }
  if (splits.train && !splits.train->has_masks()) return DescribeClasses(splits);
  if (setup.task() != job::Task::kSegmentation && !splits.targets) return "";
  return absl::StrCat(splits.class_names.size(), " classes",
                      splits.targets ? "" : ", by their colours in the masks", ": ",
                      FirstFew(splits.class_names, 12));
}

}  // namespace

std::vector<std::string> DescribeData(const Setup& setup) {
  const data::Splits& splits = setup.splits;
  const v1::DataSpec& data = setup.spec.data();
  const bool has_no_holdout = splits.eval == splits.train &&
                              splits.eval_records == splits.train_records &&
                              splits.eval_tokens == splits.train_tokens;
  std::vector<std::string> lines = {absl::StrCat(
      "found ", Count(setup.train_collator->size(), "sample"), " for training",
      has_no_holdout ? ", which are evaluated too"
                     : " and " + WithCommas(setup.eval_collator->size()) + " for validation")};
  if (std::string labels = data.has_path() ? DescribeLabels(setup) : ""; !labels.empty())
    lines.push_back(std::move(labels));
  if (const auto& imported = setup.program.imported();
      imported && !imported->whole_batch_because().empty())
    lines.push_back("warning: one shard holds the whole batch, since " +
                    imported->whole_batch_because());
  lines.insert(lines.end(), splits.notes.begin(), splits.notes.end());
  for (const auto& [key, list] : {std::pair{"train_transforms", &data.train_transforms()},
                                  {"eval_transforms", &data.eval_transforms()},
                                  {"transforms", &data.transforms()}}) {
    std::vector<std::string> items;
    for (const v1::Transform& transform : *list) items.push_back(job::ToYamlLine(transform));
    if (!items.empty()) lines.push_back(absl::StrCat(key, ": ", FirstFew(items, 12)));
  }
  return lines;
}

}  // namespace lockstep::train
