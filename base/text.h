#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// Lower case without `_`, `-` and spaces, so that `MaxPool2d` and `max_pool2d` compare equal.
std::string LooseName(std::string_view name);

// "did you mean "x"?" if a choice is a few edits from `word`, and otherwise lists the choices.
std::string Suggest(std::string_view word, std::span<const std::string> choices);

// Valid UTF-8 without control characters, so that a user's text cannot steer a terminal or make a
// message unsendable.
std::string Printable(std::string_view text);

// In quotes, printable, and cut short if long.
std::string Quoted(std::string_view text);

// For a CSV file, in a form that no spreadsheet takes for a formula.
std::string CsvCell(std::string text);

// "1 worker", "2 workers".
std::string Count(int64_t count, std::string_view noun);

// "a, b, and 7 more".
std::string FirstFew(std::vector<std::string> names, size_t shown = 8);

// "1,234,567".
std::string WithCommas(int64_t number);

// "512 B", "9.5 MiB".
std::string FormatBytes(int64_t bytes);

// "1.5 s", "12.3 ms".
std::string FormatSeconds(double seconds);

// "0:07", "12:34", "1:02:03".
std::string FormatDuration(double seconds);

}  // namespace lockstep
