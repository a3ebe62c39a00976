#include "data/table/table.h"

#include <algorithm>
#include <utility>

#include <absl/strings/ascii.h>
#include <nlohmann/json.hpp>

#include "base/json_limits.h"
#include "base/text.h"
#include "base/unicode.h"
#include "data/names.h"

namespace lockstep::data {
namespace {

using OrderedJson = nlohmann::ordered_json;

constexpr size_t kMaxRowBytes = 1 << 20;

std::string Trimmed(std::string_view cell) {
  while (cell.starts_with("\u00A0") || cell.starts_with(' ') || cell.starts_with('\t')) {
    cell.remove_prefix(cell[0] == '\xC2' ? 2 : 1);
  }
  while (cell.ends_with("\u00A0") || cell.ends_with(' ') || cell.ends_with('\t')) {
    cell.remove_suffix(cell.back() == '\xA0' ? 2 : 1);
  }
  return std::string(cell);
}

// Spaces separate like any other character, but several count as one.
absl::StatusOr<Cells> TakeCells(std::string_view& text, char separator) {
  Cells cells(1);
  bool quoted = false;
  // Only spaces may come before an opening quote.
  bool may_open = true;
  size_t at = 0;
  for (; at < text.size() && (quoted || text[at] != '\n'); ++at) {
    if (at >= kMaxRowBytes) return BadInput("the row is over ", FormatBytes(kMaxRowBytes));
    const char c = text[at];
    if (quoted && text.substr(at, 2) == "\"\"") {
      cells.back() += text[at++];
    } else if (c == '"' &&
               (quoted || (std::exchange(may_open, false) && Trimmed(cells.back()).empty()))) {
      quoted = !quoted;
    } else if (c != separator || quoted) {
      cells.back() += c;
    } else {
      if (separator != ' ' || !cells.back().empty()) cells.emplace_back();
      may_open = true;
    }
  }
  if (quoted) return BadInput("a quotation mark is not closed");
  text.remove_prefix(std::min(at + 1, text.size()));
  std::ranges::transform(cells, cells.begin(), Trimmed);
  return cells;
}

// Null for a blank line.
absl::StatusOr<OrderedJson> TakeObject(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  if (line.size() > kMaxRowBytes) return BadInput("the row is over ", FormatBytes(kMaxRowBytes));
  if (absl::StripAsciiWhitespace(line).empty()) return OrderedJson();
  RETURN_IF_ERROR(CheckJsonLimits(line, /*max_keys=*/10'000));
  OrderedJson object = OrderedJson::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) return BadInput("is not one JSON object");
  return object;
}

std::string CellOf(const OrderedJson& value) {
  if (value.is_string()) return Trimmed(value.get_ref<const std::string&>());
  if (value.is_array() && value.size() <= 1) return value.empty() ? "" : CellOf(value[0]);
  return value.is_null() ? "" : value.dump();
}

absl::StatusOr<std::string> ReadStart(const Path& file) {
  ASSIGN_OR_RETURN(const Descriptor opened, OpenForReading(file));
  return opened.ReadAt(0, 1 << 20);
}

int64_t Filled(const Cells& cells) { return std::ssize(cells) - std::ranges::count(cells, ""); }

}  // namespace

absl::StatusOr<Table> Table::Open(const Path& file, const Test& is_key, const Test& is_heading,
                                  bool only_start) {
  Table table;
  table.file_ = file;
  const absl::StatusOr<std::string> bytes =
      only_start ? ReadStart(file) : ReadFile(file, (int64_t{1} << 30) - 1024);
  RETURN_IF_ERROR(AsBadInput(bytes.status()));
  ASSIGN_OR_RETURN(table.text_, At(file.string(), DecodeText(*bytes)));
  if (HasExtension(file.native(), {".jsonl", ".ndjson"})) {
    std::string_view first = absl::StripLeadingAsciiWhitespace(table.text_);
    ASSIGN_OR_RETURN(const OrderedJson object, At(file.string(), TakeObject(first)));
    for (const auto& [key, value] : object.items()) {
      table.header_.push_back(key);
      table.example_.push_back(CellOf(value));
    }
    if (table.header_.size() >= 2 && std::ranges::any_of(table.example_, is_key)) return table;
  } else {
    for (const char separator : {'\t', ';', ',', '|', ' '}) {
      if (table.FindRows(separator, is_key, is_heading)) return table;
    }
  }
  return absl::NotFoundError(file.string() +
                             ": does not start with rows of an image's file name and its label");
}

bool Table::FindRows(char separator, const Test& is_key, const Test& is_heading) {
  constexpr int kMaxRowsBefore = 100;
  separator_ = separator;
  header_.clear();
  skipped_rows_ = 0;
  bool header_is_known = false;
  std::string_view rest = text_;
  for (int row = 0; row < kMaxRowsBefore && !rest.empty(); ++row) {
    if (!header_is_known) body_ = text_.size() - rest.size();
    example_ = TakeRow(rest).value_or(Cells());
    if (std::ranges::any_of(example_, is_key))
      return Filled(example_) >= 2 || (header_is_known && Filled(header_) >= 2);
    const bool is_known = std::ranges::any_of(example_, is_heading);
    if (Filled(example_) < 2 || (header_is_known && !is_known)) continue;
    if (!std::exchange(header_, example_).empty()) ++skipped_rows_;
    header_is_known = is_known;
    body_ = text_.size() - rest.size();
  }
  return false;
}

absl::StatusOr<Cells> Table::TakeRow(std::string_view& text) const {
  Cells cells;
  if (separator_ != 0) {
    ASSIGN_OR_RETURN(cells, TakeCells(text, separator_));
  } else {
    ASSIGN_OR_RETURN(const OrderedJson object, TakeObject(text));
    for (const std::string& key : header_)
      cells.push_back(object.contains(key) ? CellOf(object[key]) : "");
    if (!object.empty() && Filled(cells) == 0) return BadInput("has none of the first row's keys");
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

absl::Status Table::ForEachRow(const std::function<absl::Status(const Cells&)>& visit) const {
  for (std::string_view rest = std::string_view(text_).substr(body_); !rest.empty();) {
    const std::string_view before = std::string_view(text_).substr(0, text_.size() - rest.size());
    const absl::StatusOr<Cells> cells = TakeRow(rest);
    // Files that were joined repeat their header.
    if (cells.ok() && (cells->empty() || *cells == header_ || (*cells)[0].starts_with("# ")))
      continue;
    const absl::Status status = cells.ok() ? visit(*cells) : cells.status();
    if (!status.ok())
      return At(absl::StrCat(file_.string(), ":", std::ranges::count(before, '\n') + 1), status);
  }
  return absl::OkStatus();
}

}  // namespace lockstep::data
