#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/file.h"

namespace lockstep::data {

using Cells = std::vector<std::string>;

// The rows of a JSON Lines file, or of a CSV file as people and spreadsheets save one.
class Table {
 public:
  using Test = std::function<bool(const std::string& cell)>;

  // The rows start at the first one with a cell that `is_key`, or right after a header that has a
  // cell that `is_heading`. NOT_FOUND if there is no row with a key and another cell.
  // With `only_start` it reads one MiB, so its last row may be cut short.
  static absl::StatusOr<Table> Open(const Path& file, const Test& is_key, const Test& is_heading,
                                    bool only_start = false);

  // May be empty.
  const Cells& header() const { return header_; }
  // The first row with a key.
  const Cells& example() const { return example_; }

  // Of several cells, above the header.
  int64_t skipped_rows() const { return skipped_rows_; }

  // Without blank rows, comments, and a row's last empty cells. An error gets its file and line.
  absl::Status ForEachRow(const std::function<absl::Status(const Cells&)>& visit) const;

 private:
  bool FindRows(char separator, const Test& is_key, const Test& is_heading);
  absl::StatusOr<Cells> TakeRow(std::string_view& text) const;

  Path file_;
  std::string text_;
  // 0 for JSON Lines.
  char separator_ = 0;
  size_t body_ = 0;
  int64_t skipped_rows_ = 0;
  Cells header_;
  Cells example_;
};

}  // namespace lockstep::data
