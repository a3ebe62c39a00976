#include "data/image/classes.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "base/text.h"
#include "base/unicode.h"
#include "data/names.h"
#include "data/splits.h"

namespace lockstep::data {
namespace {

constexpr char kOneClassEach[] = ", but a classifier learns one class for each image";

std::string KeyOf(const std::string& label) { return Nfkc(DecodeName(label)); }

// With a decimal point or a decimal comma.
std::optional<double> AsNumber(const std::string& label) {
  double number = 0;
  const bool is_number = absl::SimpleAtod(absl::StrReplaceAll(label, {{",", "."}}), &number);
  return is_number && std::isfinite(number) ? std::optional(number) : std::nullopt;
}

std::optional<int32_t> AsClassNumber(const std::string& label) {
  const double number = AsNumber(KeyOf(label)).value_or(-1);
  if (number != std::floor(number) || number < 0 || number >= kMaxClasses) return std::nullopt;
  return static_cast<int32_t>(number);
}

// Sorted by their bytes, as torchvision sorts folders.
std::vector<std::string> LabelsInUse(const Listing& listing) {
  std::vector<bool> used(listing.labels.size());
  for (const Listing::Entry& entry : listing.entries) used[entry.label] = true;
  std::vector<std::string> labels;
  for (const auto& [label, number] : listing.labels) {
    if (used[number]) labels.push_back(label);
  }
  return labels;
}

// As "cat dog", "cat;dog" or ["cat", "dog"].
bool IsList(const std::string& label, const Listing& listing) {
  const std::vector<std::string> parts =
      absl::StrSplit(label, absl::ByAnyChar(" ,;|\n"), absl::SkipEmpty());
  const auto stands_alone = [&](const std::string& part) { return listing.labels.contains(part); };
  return parts.size() > 1 && (label.starts_with('[') || IsOneOf(listing.label_heading, {"tags"}) ||
                              std::ranges::all_of(parts, stands_alone));
}

// For labels that somebody wrote into a table or a shard.
absl::Status CheckAreClasses(const std::vector<std::string>& labels, const Listing& listing) {
  const bool are_numbers =
      std::ranges::all_of(labels, [](auto& it) { return AsNumber(it).has_value(); });
  for (const std::string& label : labels) {
    if (IsMissingValue(label)) return BadInput("has ", Quoted(label), " in place of a label");
    if (IsAnyImageName(label))
      return BadInput("has images such as ", Quoted(label), " for labels, as for segmentation",
                      kOneClassEach);
    if (IsList(label, listing)) {
      return BadInput("has lists of labels such as ", Quoted(label), kOneClassEach,
                      "; if that is one class, join its words with _");
    }
    if (const double number = AsNumber(label).value_or(0);
        are_numbers && number != std::floor(number))
      return BadInput("has labels such as ", Quoted(label),
                      ", which are not whole numbers, as for regression", kOneClassEach);
  }
  if (labels.size() < 20 || labels.size() < listing.entries.size() ||
      IsOneOf(listing.label_heading, {"label", "class", ""})) {
    return absl::OkStatus();
  }
  return BadInput("has another value under ", Quoted(listing.label_heading),
                  " for every image, as captions and identifiers have; if those are classes, "
                  "give them the heading `label`");
}

}  // namespace

bool IsMissingValue(std::string_view cell) {
  const Names marks = {"",     "NaN",  "nan", "NAN",  "NA",      "N/A",   "n/a",    "<NA>",
                       "null", "NULL", "\\N", "#N/A", "#VALUE!", "#REF!", "#NAME?", "#DIV/0!"};
  return std::ranges::count(marks, cell) > 0;
}

absl::Status SeveralLabels(std::string_view image, std::string_view one, std::string_view other) {
  return BadInput(Quoted(image), " has several labels, ", Quoted(one), " and ", Quoted(other),
                  kOneClassEach);
}

absl::StatusOr<std::vector<std::string>> ClassNamesOf(const Listing& train) {
  if (!train.classes.empty()) return train.classes;
  const std::vector<std::string> labels = LabelsInUse(train);
  if (labels.size() > kMaxClasses)
    return BadInput(train.source.string(), ": has over ", Count(kMaxClasses, "label"));
  if (!IsFolder(train.source) || !train.shards.empty()) {
    RETURN_IF_ERROR(At(train.source.string(), CheckAreClasses(labels, train)));
  }
  std::vector<std::string> names;
  const auto is_number = [](const std::string& label) { return AsClassNumber(label).has_value(); };
  if (train.may_be_numbered && std::ranges::all_of(labels, is_number)) return names;
  std::map<std::string, size_t> places;
  for (const std::string& label : labels) {
    const auto [place, is_new] = places.try_emplace(KeyOf(label), names.size());
    if (is_new) names.push_back(DecodeName(label));
    if (!is_new) names[place->second] = Nfc(names[place->second]);
  }
  return names;
}

absl::Status AssignClasses(const std::vector<std::string>& names, Listing& listing) {
  if (listing.entries.empty()) return BadInput(listing.source.string(), ": holds no images");
  std::map<std::string, int32_t> known;
  for (int32_t i = 0; i < std::ssize(names); ++i) known.emplace(names[i], i);
  for (int32_t i = 0; i < std::ssize(names); ++i) known.emplace(KeyOf(names[i]), i);
  std::vector<int32_t> classes(listing.labels.size());
  for (const std::string& label : LabelsInUse(listing)) {
    int32_t found = names.empty() ? AsClassNumber(label).value_or(-1) : -1;
    // Runs up to 0.4.0 stored their classes in the last of these forms.
    for (const std::string& form : {label, KeyOf(label), Printable(label)}) {
      if (found < 0 && known.contains(form)) found = known[form];
    }
    if (found < 0) {
      return BadInput(listing.source.string(), ": has the class ", Quoted(DecodeName(label)),
                      ", which the training set does not",
                      names.empty() ? "" : "; " + Printable(Suggest(label, names).substr(0, 500)));
    }
    classes[listing.labels[label]] = found;
  }
  for (Listing::Entry& entry : listing.entries) entry.label = classes[entry.label];
  return absl::OkStatus();
}

std::string WarnOfLookalikes(const std::vector<std::string>& names) {
  std::map<std::string, std::string_view> spellings;
  for (const std::string& name : names) {
    const auto [first, is_new] =
        spellings.try_emplace(LooseName(absl::StripSuffix(name, ".")), name);
    if (!is_new)
      return absl::StrCat("warning: ", Quoted(first->second), " and ", Quoted(name),
                          " are taken as two classes");
  }
  return "";
}

}  // namespace lockstep::data
