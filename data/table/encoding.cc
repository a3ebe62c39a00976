#include "data/table/encoding.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include "base/text.h"
#include "data/targets.h"

namespace lockstep::data {
namespace {

bool IsCategory(const v1::Column& column) { return column.kind() == "category"; }

int64_t WidthOf(const v1::Column& column) {
  return IsCategory(column) ? column.categories_size() : 1 + int64_t{column.has_gaps()};
}

// A gap comes last.
size_t SlotOf(double cell, const v1::ParsedTable::Feature& feature) {
  return cell >= 0 && cell < feature.categories_size() ? static_cast<size_t>(cell)
                                                       : feature.categories_size();
}

std::string NameAt(int slot, const v1::ParsedTable::Feature& feature) {
  return slot < feature.categories_size() ? feature.categories(slot) : "";
}

std::string NumberText(const v1::Column& column, double number) {
  if (column.kind() != "date") return absl::StrFormat("%.6g", number);
  return absl::FormatTime("%Y-%m-%d",
                          absl::UnixEpoch() + absl::Milliseconds(number) + absl::Hours(1),
                          absl::UTCTimeZone());
}

}  // namespace

v1::Column TableEncoding::Fit(const v1::ParsedTable::Feature& feature,
                              std::span<const double> cells) {
  v1::Column column;
  column.set_name(feature.name());
  column.set_kind(feature.kind());
  if (!IsCategory(column)) {
    const MeanAndStd moments = MeanAndStd::Of(cells);
    column.set_mean(moments.mean);
    column.set_std(moments.deviation);
    column.set_has_gaps(std::ranges::any_of(cells, [](double it) { return std::isnan(it); }));
    return column;
  }
  std::vector<int64_t> counts(feature.categories_size() + 1);
  for (const double cell : cells) ++counts[SlotOf(cell, feature)];
  std::vector<std::pair<int64_t, std::string>> commonest;
  for (int slot = 0; slot < std::ssize(counts); ++slot) {
    if (counts[slot] > 0) commonest.emplace_back(-counts[slot], NameAt(slot, feature));
  }
  std::ranges::sort(commonest);
  commonest.resize(std::min<size_t>(commonest.size(), kMaxCategories));
  std::ranges::sort(commonest, {}, &std::pair<int64_t, std::string>::second);
  for (const auto& [count, name] : commonest) column.add_categories(name);
  return column;
}

std::vector<float> TableEncoding::Encode(const v1::Column& column,
                                         const v1::ParsedTable::Feature& feature,
                                         std::span<const double> cells) {
  std::vector<float> encoded(cells.size());
  if (!IsCategory(column)) {
    std::ranges::transform(cells, encoded.begin(), [&](double cell) {
      return std::isnan(cell) ? NAN
                              : static_cast<float>(
                                    std::clamp((cell - column.mean()) / column.std(), -1e30, 1e30));
    });
    return encoded;
  }
  std::map<std::string, float> known;
  for (int i = 0; i < column.categories_size(); ++i)
    known[column.categories(i)] = static_cast<float>(i);
  std::vector<float> numbers(feature.categories_size() + 1, -1);
  for (int slot = 0; slot < std::ssize(numbers); ++slot) {
    if (const auto found = known.find(NameAt(slot, feature)); found != known.end())
      numbers[slot] = found->second;
  }
  std::ranges::transform(cells, encoded.begin(),
                         [&](double cell) { return numbers[SlotOf(cell, feature)]; });
  return encoded;
}

int64_t TableEncoding::width() const {
  int64_t total = 0;
  for (const v1::Column& column : features) total += WidthOf(column);
  return total;
}

void TableEncoding::Expand(std::span<const float> cells, std::span<float> input) const {
  std::ranges::fill(input, 0);
  for (size_t i = 0, at = 0; i < features.size(); at += WidthOf(features[i++])) {
    if (IsCategory(features[i])) {
      if (cells[i] >= 0) input[at + static_cast<size_t>(cells[i])] = 1;
    } else if (!std::isnan(cells[i])) {
      input[at] = cells[i];
    } else if (features[i].has_gaps()) {
      input[at + 1] = 1;
    }
  }
}

std::string TableEncoding::TextOf(std::span<const float> cells) const {
  std::vector<std::string> parts;
  for (size_t i = 0; i < features.size(); ++i) {
    const v1::Column& column = features[i];
    std::string value = "?";
    if (IsCategory(column) && cells[i] >= 0) value = column.categories(static_cast<int>(cells[i]));
    if (!IsCategory(column) && !std::isnan(cells[i])) {
      // Standardising has rounded it.
      const double number = cells[i] * column.std() + column.mean();
      value = NumberText(column, std::abs(number) < 1e-6 * std::abs(column.mean()) ? 0 : number);
    }
    parts.push_back(absl::StrCat(column.name(), ": ", value));
  }
  return FirstFew(parts, 16);
}

std::vector<std::string> TableEncoding::Describe() const {
  constexpr size_t kMaxLines = 24;
  std::vector<std::string> lines;
  for (const v1::Column& column : std::span(features).first(std::min(features.size(), kMaxLines))) {
    std::string& line = lines.emplace_back(absl::StrCat("column ", Quoted(column.name()), ": "));
    if (IsCategory(column)) {
      std::vector<std::string> names;
      for (const std::string& name : column.categories())
        names.push_back(name.empty() ? "a gap" : Quoted(name));
      absl::StrAppend(&line, names.size() == kMaxCategories ? "the commonest " : "", names.size(),
                      names.size() == 1 ? " category, " : " categories, ", FirstFew(names, 5));
      continue;
    }
    absl::StrAppend(&line, column.kind(), "s with a mean of ", NumberText(column, column.mean()));
    if (column.kind() == "number")
      absl::StrAppendFormat(&line, " and a standard deviation of %.6g", column.std());
    if (column.has_gaps()) line += "; gaps get the mean, and are marked";
  }
  if (features.size() > kMaxLines) {
    lines.push_back(absl::StrCat("inputs.json describes the other ",
                                 Count(std::ssize(features) - std::ssize(lines), "column")));
  }
  return lines;
}

}  // namespace lockstep::data
