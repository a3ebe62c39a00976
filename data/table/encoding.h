#pragma once

#include <span>
#include <string>
#include <vector>

#include "lockstep/v1/checkpoint.pb.h"
#include "lockstep/v1/program.pb.h"

namespace lockstep::data {

// Rarer ones share the encoding of a category that training has not seen: all zeros.
inline constexpr int kMaxCategories = 256;

// How a table's rows become a model's inputs.
struct TableEncoding {
  // From the cells of the training rows. A gap is NaN, and a category its number in `feature`.
  static v1::Column Fit(const v1::ParsedTable::Feature& feature, std::span<const double> cells);

  // A standardised number or NaN; or the number of one of the column's categories, or -1.
  static std::vector<float> Encode(const v1::Column& column,
                                   const v1::ParsedTable::Feature& feature,
                                   std::span<const double> cells);

  // Of the model's input.
  int64_t width() const;
  // From a row's encoded cells to that.
  void Expand(std::span<const float> cells, std::span<float> input) const;

  // For people.
  std::string TextOf(std::span<const float> cells) const;
  std::vector<std::string> Describe() const;

  std::vector<v1::Column> features;
  // Only their names and their notation.
  std::vector<v1::Column> targets;
  // How many columns the file has.
  int32_t file_width = 0;
};

}  // namespace lockstep::data
