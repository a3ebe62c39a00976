#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"

namespace lockstep::cli {

// A line on standard output.
void Print(std::string_view line);

// "lockstep: " and the message, on standard error.
void PrintError(std::string_view message);

// Progress on standard error: lines that stay, and below them a status line. On a terminal the
// status line is redrawn in place; elsewhere it is printed as a line every few seconds.
class ProgressDisplay {
 public:
  ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ~ProgressDisplay() { Erase(); }

  void Line(std::string_view text);
  // A bar with `label` before it and `details` after. A negative fraction leaves the bar out.
  void Status(std::string_view label, double fraction, std::string_view details);

 private:
  void Erase();

  const bool live_;
  bool drawn_ = false;
  Instant last_output_ = Now();
  std::string last_status_;
};

// Rows of cells in aligned columns. The first row is the heading.
std::string Table(const std::vector<std::vector<std::string>>& rows);

}  // namespace lockstep::cli
