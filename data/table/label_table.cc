#include "data/table/label_table.h"

#include <algorithm>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "base/text.h"
#include "data/image/classes.h"
#include "data/image/image_finder.h"
#include "data/names.h"
#include "data/table/table.h"

namespace lockstep::data {
namespace {

// Each list has its likeliest first.
const Names kFileHeadings = {"filename", "filepath",  "filepaths", "file", "path", "fname", "image",
                             "imageid",  "imagename", "imagepath", "img",  "name", "id"};
const Names kLabelHeadings = {"label",    "labels", "class",   "classname",
                              "category", "target", "classid", "y"};
const Names kSplitHeadings = {"split", "set", "subset", "partition", "dataset"};

using Kind = LabelColumns::Kind;

struct ColumnPlaces {
  size_t file = 0;
  // Several are one-hot.
  std::vector<size_t> labels;
  std::optional<size_t> split;
  // For a split column of true and false, the two roles.
  std::optional<std::pair<Role, Role>> flag;
};

std::string CellAt(const Cells& cells, size_t column) {
  return column < cells.size() ? cells[column] : "";
}

std::optional<size_t> ColumnCalled(const Cells& header, Names names) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(header, name, LooseName);
    if (found != header.end()) return found - header.begin();
  }
  return std::nullopt;
}

std::string WithSlashes(const std::string& name) {
  return absl::StrReplaceAll(name, {{"\\", "/"}});
}

// For a table that gives each of an image's classes a row.
void JoinLabelsOfEach(Listing& listing) {
  std::vector<std::string> texts(listing.labels.size());
  for (const auto& [text, number] : listing.labels) texts[number] = text;
  std::map<std::string, std::string> joined;
  for (const Listing::Entry& entry : listing.entries) {
    std::string& all = joined[entry.name];
    absl::StrAppend(&all, all.empty() ? "" : ";", texts[entry.label]);
  }
  listing.labels.clear();
  for (Listing::Entry& entry : std::exchange(listing.entries, {})) {
    const auto own = joined.extract(entry.name);
    if (!own) continue;
    entry.label = listing.NumberOf(own.mapped());
    listing.entries.push_back(std::move(entry));
  }
}

class TableReader {
 public:
  TableReader(const Path& file, LabelColumns wanted)
      : file_(file), wanted_(std::move(wanted)), finder_(file) {
    if (const std::optional<SplitName> split = SplitWithin(file.stem().native()))
      own_role_ = split->role;
  }

  absl::StatusOr<Table> Open(bool only_start) {
    const auto is_heading = [](const std::string& cell) {
      return IsOneOf(cell, kFileHeadings) || IsOneOf(cell, kLabelHeadings) ||
             IsOneOf(cell, {"idcode", "imgid", "imagefile", "diagnosis", "species", "breed"});
    };
    return Table::Open(file_, std::bind_front(&TableReader::IsFile, this), is_heading, only_start);
  }

  // A number in a table of features may happen to be the stem of an image nearby, but not
  // another's in most of the first rows.
  bool NamesImages(bool needs_extensions) {
    const absl::StatusOr<Table> table = Open(/*only_start=*/true);
    if (!table.ok()) return false;
    header_ = table->header();
    const size_t column = ChooseFileColumn(table->example());
    if (IsAnyImageName(CellAt(table->example(), column))) return true;
    if (needs_extensions) return false;
    std::set<std::string> names;
    int rows = 0;
    const auto look_at = [&](const Cells& row) {
      if (IsFile(CellAt(row, column))) names.insert(row[column]);
      return ++rows < 40 ? absl::OkStatus() : absl::CancelledError("");
    };
    table->ForEachRow(look_at).IgnoreError();
    return 2 * std::ssize(names) > rows;
  }

  absl::StatusOr<Listings> Read() {
    ASSIGN_OR_RETURN(const Table table, Open(/*only_start=*/false));
    header_ = table.header();
    width_ = std::max(header_.size(), header_.empty() ? table.example().size() : 0);
    RETURN_IF_ERROR(At(file_.string(), ChooseColumns(table)));
    RETURN_IF_ERROR(table.ForEachRow(std::bind_front(&TableReader::AddRow, this)));
    if (by_role_.empty()) return absl::NotFoundError(file_.string() + ": has no labels");
    for (auto& [role, listing] : by_role_) {
      if (wanted_.kind == Kind::kClasses && columns_.labels.size() == 1) JoinLabelsOfEach(listing);
      RETURN_IF_ERROR(CheckOneLabelEach(listing));
    }
    const Listing& first = by_role_.begin()->second;
    // Class numbers beside their names, where the images happen to be numbered too.
    if (wanted_.kind == Kind::kOneClass &&
        !IsAnyImageName(CellAt(table.example(), columns_.file)) &&
        first.labels.size() == first.entries.size())
      return absl::NotFoundError(file_.string() + ": has another label in every row");
    Listings listings = Finish();
    if (table.skipped_rows() > 0) {
      listings.notes.push_back(absl::StrCat("left out ", Count(table.skipped_rows(), "row"),
                                            " above the header of ", file_.filename().string()));
    }
    return listings;
  }

 private:
  bool IsFile(const std::string& cell) { return finder_.Names(WithSlashes(cell)); }

  std::string HeadingOf(size_t column) const {
    return CellAt(header_, column).empty() ? absl::StrCat(column) : header_[column];
  }

  // pandas writes its index in a first column without a name.
  bool IsIndex(size_t column) const {
    return column == 0 && !header_.empty() && (header_[0].empty() || header_[0] == "Unnamed: 0");
  }

  size_t ChooseFileColumn(const Cells& example) {
    for (const std::string_view name : kFileHeadings) {
      const std::optional<size_t> column = ColumnCalled(header_, {name});
      if (column && IsAnyImageName(CellAt(example, *column))) return *column;
    }
    const auto named = std::ranges::find_if(example, IsAnyImageName);
    if (named != example.end()) return named - example.begin();
    for (const std::string_view name : kFileHeadings) {
      const std::optional<size_t> column = ColumnCalled(header_, {name});
      if (column && IsFile(CellAt(example, *column))) return *column;
    }
    size_t column = IsIndex(0) ? 1 : 0;
    while (column + 1 < example.size() && !IsFile(example[column])) ++column;
    return column;
  }

  void ChooseSplitColumn() {
    using enum Role;
    columns_.split = ColumnCalled(header_, kSplitHeadings);
    // Alone beside the names, such a column is the label.
    if (columns_.split || width_ - (IsIndex(0) ? 1 : 0) < 3) return;
    for (size_t column = 0; column < header_.size(); ++column) {
      const std::string heading = LooseName(header_[column]);
      const std::optional<SplitName> split =
          heading.starts_with("is") ? SplitNamed(heading.substr(2)) : std::nullopt;
      if (!split || (columns_.flag && split->role != kValidation)) continue;
      columns_.split = column;
      columns_.flag = {split->role, split->role == kTrain ? kValidation : kTrain};
    }
  }

  // The table's example, with each gap under a heading filled from the first row that has a value.
  Cells FilledExample(const Table& table) const {
    Cells example = table.example();
    const auto fill_from = [&](const Cells& row) {
      bool has_gaps = false;
      for (size_t i = 0; i < header_.size(); ++i) {
        if (header_[i].empty() || !CellAt(example, i).empty()) continue;
        if (CellAt(row, i).empty()) {
          has_gaps = true;
          continue;
        }
        example.resize(std::max(example.size(), i + 1));
        example[i] = row[i];
      }
      return has_gaps ? absl::OkStatus() : absl::CancelledError("");
    };
    // A bad row is reported when it is read.
    table.ForEachRow(fill_from).IgnoreError();
    return example;
  }

  absl::Status ChooseColumns(const Table& table) {
    columns_.file = ChooseFileColumn(table.example());
    ChooseSplitColumn();
    if (!wanted_.wanted.empty()) return FindWanted();
    size_t named = ColumnCalled(header_, kLabelHeadings).value_or(columns_.file);
    // Beside `x` it is a coordinate, or a letter.
    if (IsOneOf(CellAt(header_, named), {"y"}) && width_ > 2 && ColumnCalled(header_, {"x"}))
      named = columns_.file;
    const Cells example = FilledExample(table);
    std::vector<size_t>& labels = columns_.labels;
    for (size_t i = 0; i < std::max(width_, example.size()); ++i) {
      const bool is_unused =
          CellAt(example, i).empty() && (example.size() > 1 || CellAt(header_, i).empty());
      if (i != columns_.file && i != columns_.split && !IsIndex(i) && !is_unused)
        labels.push_back(i);
    }
    if (named != columns_.file) labels = {named};
    if (labels.empty()) return absl::NotFoundError("has no column of labels");
    const bool one_hot =
        wanted_.kind != Kind::kNumbers && std::ranges::all_of(labels, [&](size_t column) {
          return !CellAt(header_, column).empty() && AsFlag(CellAt(example, column));
        });
    if (labels.size() == 1 || one_hot) return absl::OkStatus();
    return BadInput(
        "has several columns that could be the label; give it the heading `label`, or set "
        "data.target");
  }

  absl::Status FindWanted() {
    for (const std::string& name : wanted_.wanted) {
      std::optional<size_t> column = ColumnCalled(header_, {LooseName(name)});
      if (size_t number = 0; !column && absl::SimpleAtoi(name, &number) && number < width_)
        column = number;
      if (!column) {
        return BadInput("has no column ", Quoted(name), " for data.target; its columns are ",
                        Printable(FirstFew(header_)));
      }
      columns_.labels.push_back(*column);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> CellsToLearn(const Cells& row) const {
    Cells cells;
    for (const size_t column : columns_.labels) {
      const std::string cell = CellAt(row, column);
      cells.push_back(cell.empty() || IsMissingValue(cell) ? "" : cell);
    }
    if (std::ranges::count(cells, "") == std::ssize(cells)) return "";
    if (const auto gap = std::ranges::find(cells, ""); gap != cells.end()) {
      const size_t column = columns_.labels[gap - cells.begin()];
      return BadInput("lacks one of its targets, ", Quoted(HeadingOf(column)),
                      wanted_.kind == Kind::kClasses ? "; write 0 for a class that is absent" : "");
    }
    return absl::StrJoin(cells, "\x1f");
  }

  // Empty if it has none.
  absl::StatusOr<std::string> LabelOf(const Cells& row) const {
    if (const size_t last = columns_.labels.back();
        last + 1 == width_ && row.size() > width_ &&
        (columns_.labels.size() == 1 || wanted_.kind != Kind::kOneClass)) {
      return BadInput("has ", Quoted(row.back()), " after its label, ", Quoted(row[last]),
                      "; a label with a separator in it needs quotation marks");
    }
    if (columns_.labels.size() == 1 || wanted_.kind != Kind::kOneClass) return CellsToLearn(row);
    std::string label;
    for (const size_t column : columns_.labels) {
      const std::optional<bool> flag = AsFlag(CellAt(row, column));
      if (!flag) {
        return BadInput("has ", Quoted(CellAt(row, column)), " under ", Quoted(header_[column]),
                        ", where one-hot labels have 0 or 1; if only one column is the label, give "
                        "it the heading `label`");
      }
      if (*flag && !label.empty())
        return SeveralLabels(CellAt(row, columns_.file), label, header_[column]);
      if (*flag) label = header_[column];
    }
    return label;
  }

  absl::StatusOr<Role> RoleOf(const Cells& row) const {
    if (!columns_.split) return own_role_;
    const std::string cell = CellAt(row, *columns_.split);
    if (columns_.flag) {
      const std::optional<bool> flag = AsFlag(cell);
      if (flag) return *flag ? columns_.flag->first : columns_.flag->second;
      return BadInput(header_[*columns_.split], " is ", Quoted(cell), ", not true or false");
    }
    if (const std::optional<SplitName> split = SplitNamed(cell)) return split->role;
    return BadInput("the split is ", Quoted(cell), ", not train, val or test");
  }

  absl::Status AddRow(const Cells& row) {
    const std::string name = WithSlashes(CellAt(row, columns_.file));
    ASSIGN_OR_RETURN(const Role role, RoleOf(row));
    ASSIGN_OR_RETURN(std::string label, LabelOf(row));
    // A competition's test set has none.
    if (label.empty() && role == Role::kTest) {
      ++unlabelled_;
      return absl::OkStatus();
    }
    // An empty list of classes.
    if (label.empty() && wanted_.kind == Kind::kClasses && columns_.labels.size() == 1)
      label = "[]";
    if (by_role_.contains(role) && !label.empty() && IsImageName(name) &&
        by_role_[role].AddFile(name, label).ok()) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const ImageFinder::Found found, finder_.Find(name, label, role));
    if (label.empty()) return BadInput(Quoted(name), " has no label");
    if (!IsImageName(found.name)) return UnreadableImage(found.name);
    const auto [entry, is_new] = by_role_.try_emplace(role);
    Listing& listing = entry->second;
    if (is_new) {
      listing.source = file_;
      listing.root = found.root;
      listing.label_heading =
          columns_.labels.size() == 1 ? CellAt(header_, columns_.labels[0]) : "";
      for (const size_t column : columns_.labels)
        listing.target_headings.push_back(HeadingOf(column));
    }
    return listing.AddFile(
        found.root == listing.root
            ? found.name
            : (found.root.lexically_relative(listing.root) / found.name).string(),
        label);
  }

  absl::Status CheckOneLabelEach(const Listing& listing) const {
    std::vector<const Listing::Entry*> sorted;
    sorted.reserve(listing.entries.size());
    for (const Listing::Entry& entry : listing.entries) sorted.push_back(&entry);
    std::ranges::stable_sort(sorted, {}, &Listing::Entry::name);
    const auto first = std::ranges::adjacent_find(
        sorted, [](auto* a, auto* b) { return a->name == b->name && a->label != b->label; });
    if (first == sorted.end()) return absl::OkStatus();
    const auto label = [&](const Listing::Entry* entry) {
      return std::ranges::find(listing.labels, entry->label, [](auto& it) { return it.second; })
          ->first;
    };
    return At(file_.string(), SeveralLabels(first[0]->name, label(first[0]), label(first[1])));
  }

  Listings Finish() {
    const bool trains = by_role_.contains(Role::kTrain);
    Listing first = std::move(by_role_.extract(by_role_.begin()).mapped());
    Listings listings =
        columns_.split ? Listings{std::move(first)} : SplitByFolders(std::move(first));
    if (trains && !by_role_.empty())
      listings.eval = std::move(by_role_.extract(by_role_.begin()).mapped());
    const auto note = [&](int64_t rows, const char* why) {
      if (rows > 0)
        listings.notes.push_back(absl::StrCat("left out ", Count(rows, "row"),
                                              " of the test set in ", file_.filename().string(),
                                              why));
    };
    note(unlabelled_, ", for lack of labels");
    note(std::ssize(by_role_[Role::kTest].entries), ", since there is a validation set");
    return listings;
  }

  const Path file_;
  const LabelColumns wanted_;
  ImageFinder finder_;
  // Of the rows, if no column says.
  Role own_role_ = Role::kTrain;
  Cells header_;
  size_t width_ = 0;
  ColumnPlaces columns_;
  std::map<Role, Listing> by_role_;
  int64_t unlabelled_ = 0;
};

}  // namespace

absl::StatusOr<Listings> ListTable(const Path& file, const LabelColumns& wanted) {
  return TableReader(file, wanted).Read();
}

bool NamesImages(const Path& file, bool needs_extensions) {
  return TableReader(file, {}).NamesImages(needs_extensions);
}

}  // namespace lockstep::data
