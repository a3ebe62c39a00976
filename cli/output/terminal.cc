#include "cli/output/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "base/file.h"
#include "base/text.h"

namespace lockstep::cli {
namespace {

void Write(std::FILE* stream, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }

int64_t Width(std::string_view text) { return std::ranges::count_if(text, StartsCharacter); }

std::string_view FirstColumns(std::string_view text, int64_t columns) {
  for (size_t i = 0; i < text.size(); ++i) {
    if (StartsCharacter(text[i]) && columns-- == 0) return text.substr(0, i);
  }
  return text;
}

int64_t TerminalWidth() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string Bar(double fraction, int64_t width) {
  const std::string locale = Environment("LC_ALL") + Environment("LC_CTYPE") + Environment("LANG");
  const bool unicode = absl::StrContainsIgnoreCase(locale, "utf");
  const auto filled = static_cast<int64_t>(std::min(fraction, 1.0) * static_cast<double>(width));
  std::string bar;
  for (int64_t i = 0; i < filled; ++i) bar += unicode ? "█" : "#";
  for (int64_t i = filled; i < width; ++i) bar += unicode ? "░" : ".";
  return bar;
}

}  // namespace

void Print(std::string_view line) { Write(stdout, absl::StrCat(line, "\n")); }

void PrintError(std::string_view message) {
  Write(stderr, absl::StrCat("lockstep: ", Printable(message), "\n"));
}

ProgressDisplay::ProgressDisplay()
    : live_(isatty(STDERR_FILENO) != 0 && Environment("TERM") != "dumb") {}

void ProgressDisplay::Erase() {
  if (std::exchange(drawn_, false)) Write(stderr, "\r\x1B[K");
}

void ProgressDisplay::Line(std::string_view text) {
  Erase();
  Write(stderr, Printable(text) + "\n");
  last_output_ = Now();
}

void ProgressDisplay::Status(std::string_view label, double fraction, std::string_view details) {
  std::string text = Printable(absl::StrCat(label, details.empty() ? "" : "  ", details));
  if (!live_) {
    if (Now() - last_output_ < std::chrono::seconds(5) || text == last_status_) return;
    Line(text);
    last_status_ = std::move(text);
    return;
  }
  // The last column stays empty, since some terminals wrap on filling it.
  const int64_t columns = TerminalWidth() - 1;
  if (fraction >= 0) {
    const int64_t room = std::clamp<int64_t>(columns - Width(label) - 64, 10, 40);
    text = absl::StrCat(Printable(label), " ", Bar(fraction, room), " ", Printable(details));
  }
  Write(stderr, absl::StrCat("\r", FirstColumns(text, columns), "\x1B[K"));
  drawn_ = true;
}

std::string Table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<int64_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i]));
  }
  std::string table;
  for (const auto& row : rows) {
    if (!table.empty()) table += "\n";
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppend(&table, Printable(row[i]), std::string(widths[i] - Width(row[i]) + 2, ' '));
    }
    absl::StripTrailingAsciiWhitespace(&table);
  }
  return table;
}

}  // namespace lockstep::cli
