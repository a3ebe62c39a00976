#include "data/targets.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "base/text.h"
#include "base/unicode.h"
#include "data/dataset.h"
#include "data/names.h"

namespace lockstep::data {
namespace {

using Words = std::vector<std::string>;

Words CellsOf(const std::string& label) { return absl::StrSplit(label, Targets::kCellSeparator); }

absl::StatusOr<double> NumberIn(std::string cell) {
  // Before three digits, a comma may as well group thousands.
  if (const size_t comma = cell.find(','); comma != std::string::npos && comma + 4 != cell.size())
    cell[comma] = '.';
  double number = 0;
  if (absl::SimpleAtod(cell, &number) && std::abs(number) <= 1e30) return number;
  return BadInput("the target ", Quoted(cell), " is not a plain number, such as 1234.5");
}

// As JSON, Python and NumPy print a list; or with one of the `separators` between its items.
Words ItemsIn(std::string_view list, std::string_view separators) {
  list = absl::StripAsciiWhitespace(list);
  const bool is_bracketed = list.starts_with('[') && list.ends_with(']');
  if (is_bracketed) list = list.substr(1, list.size() - 2);
  Words items;
  if (is_bracketed && list.find_first_of("'\"") != std::string_view::npos) {
    for (size_t open = 0; (open = list.find_first_of("'\"")) != std::string_view::npos;) {
      const size_t close = std::min(list.size(), list.find(list[open], open + 1));
      items.emplace_back(list.substr(open + 1, close - open - 1));
      list.remove_prefix(std::min(list.size(), close + 1));
    }
  } else {
    items = absl::StrSplit(list, absl::ByAnyChar(separators));
  }
  for (std::string& item : items) item = Nfkc(absl::StripAsciiWhitespace(item));
  std::erase(items, "");
  return items;
}

// Numbers go by their value.
bool ComesBefore(const std::string& a, const std::string& b) {
  const auto key = [](const std::string& name) {
    int64_t number = 0;
    return std::pair(absl::SimpleAtoi(name, &number) ? number : INT64_MAX, std::string_view(name));
  };
  return key(a) < key(b);
}

// Each row's classes, by name. Columns of flags also settle the order of the classes.
absl::StatusOr<std::vector<Words>> ClassesIn(const Targets::Labels& labels, Words& names) {
  const Words& headings = labels.headings;
  const Words& texts = labels.texts;
  std::vector<Words> rows;
  const bool is_one_flag = headings.size() == 1 && std::ranges::all_of(texts, [](const auto& it) {
                             return AsFlag(it).has_value();
                           });
  if (headings.size() < 2 && (!is_one_flag || names.size() > 1)) {
    // A space separates only where nothing else does, and no known class has one.
    const auto has_any = [](const Words& all, std::string_view of) {
      return std::ranges::any_of(
          all, [&](const std::string& it) { return it.find_first_of(of) != std::string::npos; });
    };
    const char* separators = has_any(texts, ";|")                         ? ";|"
                             : has_any(texts, ",") || has_any(names, " ") ? ","
                                                                          : " ";
    // A known class stays whole, though its name has this file's separator.
    std::set<std::string> known;
    for (const std::string& name : names) known.insert(absl::AsciiStrToLower(name));
    for (const std::string& text : texts) {
      const std::string whole = Nfkc(absl::StripAsciiWhitespace(text));
      rows.push_back(known.contains(absl::AsciiStrToLower(whole)) ? Words{whole}
                                                                  : ItemsIn(text, separators));
    }
    return rows;
  }
  if (names.empty()) names = headings;
  for (const std::string& text : texts) {
    Words cells = CellsOf(text);
    cells.resize(headings.size());
    Words& row = rows.emplace_back();
    for (size_t i = 0; i < cells.size(); ++i) {
      const std::optional<bool> flag = AsFlag(cells[i]);
      if (!flag)
        return BadInput(Quoted(headings[i]), " has ", Quoted(cells[i]), ", and not 0 or 1");
      if (*flag) row.push_back(headings[i]);
    }
  }
  return rows;
}

absl::Status AddClasses(const Targets::Labels& labels, Targets& targets) {
  ASSIGN_OR_RETURN(const std::vector<Words> rows, ClassesIn(labels, targets.names));
  if (targets.names.empty()) {
    // Of spellings that differ in letter case, the first in order names the class.
    std::map<std::string, std::string> spellings;
    for (int64_t row = 0; row < std::min(labels.of_training, std::ssize(rows)); ++row) {
      for (const std::string& name : rows[row]) {
        std::string& kept = spellings.try_emplace(absl::AsciiStrToLower(name), name).first->second;
        kept = std::min(kept, name);
      }
    }
    std::vector<std::pair<std::string, std::string>> sorted(spellings.begin(), spellings.end());
    std::ranges::sort(sorted, ComesBefore, &std::pair<std::string, std::string>::first);
    for (auto& [folded, name] : sorted) targets.names.push_back(std::move(name));
  }
  std::map<std::string, int32_t> numbers;
  for (int32_t i = 0; i < targets.width(); ++i)
    numbers[absl::AsciiStrToLower(targets.names[i])] = i;
  for (const Words& row : rows) {
    std::vector<int32_t>& own = targets.classes.emplace_back();
    for (const std::string& name : row) {
      const auto found = numbers.find(absl::AsciiStrToLower(name));
      if (found == numbers.end())
        return BadInput("the class ", Quoted(name), " is none of those that are trained, ",
                        Printable(FirstFew(targets.names)));
      own.push_back(found->second);
    }
    std::ranges::sort(own);
    own.erase(std::ranges::unique(own).begin(), own.end());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Targets> Targets::Parse(job::Task task, const Labels& labels,
                                       const v1::Inputs* trained) {
  Targets targets = {task};
  if (targets.are_numbers()) {
    targets.names = labels.headings.empty() ? Words{"value"} : labels.headings;
    for (const std::string& text : labels.texts) {
      Words cells = CellsOf(text);
      cells.resize(targets.width());
      for (std::string& cell : cells) {
        ASSIGN_OR_RETURN(targets.numbers.emplace_back(), NumberIn(std::move(cell)));
      }
    }
  } else {
    for (const std::string& name : labels.classes)
      targets.names.push_back(Nfkc(absl::StripAsciiWhitespace(name)));
    if (trained != nullptr)
      targets.names.assign(trained->classes().begin(), trained->classes().end());
    RETURN_IF_ERROR(AddClasses(labels, targets));
  }
  if (targets.width() == 0) return BadInput("no sample has any class");
  if (targets.width() <= kMaxTargets) return targets;
  return BadInput("has over ", Count(kMaxTargets, "target"), "; is data.target right?");
}

Targets Targets::Unknown(job::Task task, const v1::Inputs& trained) {
  Targets targets = {.task = task, .classes = {{}}};
  if (!targets.are_numbers()) {
    targets.names.assign(trained.classes().begin(), trained.classes().end());
    return targets;
  }
  for (const v1::Column& column : trained.targets()) {
    targets.names.push_back(column.name());
    targets.means.push_back(column.mean());
    targets.deviations.push_back(column.std());
  }
  targets.numbers = targets.means;
  return targets;
}

void Targets::Read(int64_t row, std::span<float> to) const {
  if (!are_numbers()) {
    std::ranges::fill(to, 0);
    for (const int32_t own : classes[row]) to[own] = 1;
    return;
  }
  for (int64_t i = 0; i < width(); ++i)
    to[i] = static_cast<float>((Number(row, i) - means[i]) / deviations[i]);
}

absl::Status Targets::FitScale(std::span<const int32_t> rows, const v1::Inputs* trained) {
  if (!are_numbers() || !means.empty()) return absl::OkStatus();
  if (trained != nullptr && !trained->targets().empty()) {
    if (trained->targets_size() != width()) {
      return BadInput("has ", Count(width(), "target"), ", but the model was trained on ",
                      trained->targets_size());
    }
    const Targets known = Unknown(task, *trained);
    means = known.means;
    deviations = known.deviations;
    return absl::OkStatus();
  }
  std::vector<double> column(rows.size());
  for (int64_t i = 0; i < width(); ++i) {
    std::ranges::transform(rows, column.begin(), [&](int32_t row) { return Number(row, i); });
    const MeanAndStd moments = MeanAndStd::Of(column);
    means.push_back(moments.mean);
    deviations.push_back(moments.deviation);
  }
  return absl::OkStatus();
}

void Targets::Hash(Sha256& hash) const {
  hash.Add(absl::StrCat(width(), " targets\n")).Add(BytesOf(std::span(numbers)));
  for (const std::vector<int32_t>& row : classes)
    hash.Add(absl::StrCat(row.size(), "\n")).Add(BytesOf(std::span(row)));
}

MeanAndStd MeanAndStd::Of(std::span<const double> values) {
  double count = 0;
  double sum = 0;
  for (const double value : values) {
    if (std::isnan(value)) continue;
    ++count;
    sum += value;
  }
  if (count == 0) return {};
  const double mean = sum / count;
  double squares = 0;
  for (const double value : values)
    squares += std::isnan(value) ? 0 : (value - mean) * (value - mean);
  const double deviation = std::sqrt(squares / count);
  // Rounding gives a constant a little of it.
  return {mean, deviation > 1e-30 + 1e-10 * std::abs(mean) ? deviation : 1};
}

}  // namespace lockstep::data
