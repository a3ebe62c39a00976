#include "data/csv.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include "base/text.h"
#include "data/picture.h"

namespace lockstep::data {
namespace {

using Cells = std::vector<std::string>;
using Names = std::initializer_list<std::string_view>;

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

// Takes a row off `text`, without its trailing empty cells. Spaces separate like any other
// character, but several count as one.
absl::StatusOr<Cells> TakeRow(std::string_view& text, char separator) {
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
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

std::optional<size_t> ColumnCalled(const Cells& header, Names names) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(header, name, LooseName);
    if (found != header.end()) return found - header.begin();
  }
  return std::nullopt;
}

struct Format {
  char separator;
  // The text from the first row that names a picture.
  std::string_view body;
  Cells header;
  Cells first;
};

// Titles, blank rows and the header come before the first picture.
std::optional<Format> Recognise(std::string_view text) {
  constexpr int kMostRowsBefore = 100;
  for (const char separator : {'\t', ';', ',', '|', ' '}) {
    Format format = {separator, text};
    for (int row = 0; row < kMostRowsBefore && !format.body.empty(); ++row) {
      std::string_view rest = format.body;
      absl::StatusOr<Cells> cells = TakeRow(rest, separator);
      if (!cells.ok()) break;
      format.first = *std::move(cells);
      const auto filled = std::ssize(format.first) - std::ranges::count(format.first, "");
      if (filled >= 2 && std::ranges::any_of(format.first, IsPictureName)) return format;
      if (std::ranges::any_of(format.first, IsPictureName)) break;
      if (filled >= 2) format.header = format.first;
      format.body = rest;
    }
  }
  return std::nullopt;
}

struct Columns {
  size_t file;
  size_t label;
  std::optional<size_t> split;
};

absl::StatusOr<Columns> ChooseColumns(const Format& format) {
  const size_t file = std::ranges::find_if(format.first, IsPictureName) - format.first.begin();
  const auto split =
      ColumnCalled(format.header, {"split", "set", "subset", "partition", "dataset"});
  const auto named = ColumnCalled(format.header, {"label", "labels", "class", "classname",
                                                  "category", "target", "classid", "y"});
  if (named && named != file) return Columns{file, *named, split};
  std::vector<size_t> others;
  for (size_t i = 0; i < format.first.size(); ++i) {
    // pandas writes its index in a first column without a name.
    const bool index = i == 0 && !format.header.empty() && format.header[0].empty();
    if (i != file && i != split && !index && !format.first[i].empty()) others.push_back(i);
  }
  if (others.size() == 1) return Columns{file, others[0], split};
  return BadInput("has several columns that could be the label; give it the heading `label`");
}

// Where the names are relative to.
Path RootFor(const Path& file, const std::string& name) {
  Path beside = file.parent_path();
  for (const Path& root : {beside, beside / "images", beside / file.stem()}) {
    if (Exists(root / name)) return root;
  }
  return beside;
}

std::string WithSlashes(const std::string& name) {
  return absl::StrReplaceAll(name, {{"\\", "/"}});
}

absl::Status AddRow(const Cells& cells, const Columns& columns, const Listing& blank,
                    std::map<int, Listing>& by_rank) {
  const auto cell = [&](size_t column) { return column < cells.size() ? cells[column] : ""; };
  if (!IsPictureName(cell(columns.file))) {
    return BadInput(Quoted(cell(columns.file)), " is not the name of a JPEG, PNG or WebP file");
  }
  if (cell(columns.label).empty()) return BadInput(Quoted(cell(columns.file)), " has no label");
  std::optional<int> rank = -1;
  if (columns.split && !NamesTraining(cell(*columns.split)))
    rank = RankAsEvaluation(cell(*columns.split));
  if (!rank)
    return BadInput("the split is ", Quoted(cell(*columns.split)), ", not train, val or test");
  const std::string name = WithSlashes(cell(columns.file));
  Listing& listing = by_rank.try_emplace(*rank, blank).first->second;
  absl::Status added = listing.AddFile(name, cell(columns.label));
  if (added.ok() || std::ranges::all_of(name, absl::ascii_isascii)) return added;
  return BadInput(added.message(),
                  "; if it seems to be there, its accents may be encoded in another way (NFC or "
                  "NFD, as macOS writes them)");
}

}  // namespace

absl::StatusOr<Listings> ListCsv(const Path& file) {
  const absl::StatusOr<std::string> bytes = ReadFile(file, int64_t{1} << 30);
  RETURN_IF_ERROR(AsBadInput(bytes.status()));
  ASSIGN_OR_RETURN(const std::string text, At(file.string(), DecodeText(*bytes)));
  const std::optional<Format> format = Recognise(text);
  if (!format) {
    return absl::NotFoundError(file.string() +
                               ": does not start with rows of a picture's file name and its label");
  }
  ASSIGN_OR_RETURN(const Columns columns, At(file.string(), ChooseColumns(*format)));
  Listing blank;
  blank.source = file;
  blank.root = RootFor(file, WithSlashes(format->first[columns.file]));

  std::map<int, Listing> by_rank;
  for (std::string_view rest = format->body; !rest.empty();) {
    const std::string_view before = std::string_view(text).substr(0, text.size() - rest.size());
    const absl::StatusOr<Cells> cells = TakeRow(rest, format->separator);
    // Files that were joined repeat their header.
    if (cells.ok() && (cells->empty() || *cells == format->header || (*cells)[0].starts_with("# ")))
      continue;
    const absl::Status status =
        cells.ok() ? AddRow(*cells, columns, blank, by_rank) : cells.status();
    if (!status.ok())
      return At(absl::StrCat(file.string(), ":", std::ranges::count(before, '\n') + 1), status);
  }
  if (by_rank.empty()) return BadInput(file.string(), ": lists no pictures");
  Listings listings = {std::move(by_rank.begin()->second)};
  if (by_rank.begin()->first == -1 && by_rank.size() > 1)
    listings.eval = std::move(std::next(by_rank.begin())->second);
  return listings;
}

}  // namespace lockstep::data
