#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/sha256.h"
#include "base/status.h"
#include "job/task.h"
#include "lockstep/v1/checkpoint.pb.h"

namespace lockstep::data {

inline constexpr int64_t kMaxTargets = 100'000;

// What the samples of multi_label or of regression are to learn, as rows.
struct Targets {
  // In a label, it stands between the cells of the columns to learn.
  static constexpr char kCellSeparator = '\x1f';

  struct Labels {
    std::vector<std::string> headings;
    // Each becomes a row.
    std::vector<std::string> texts;
    // The first so many are the training set's, and name the classes.
    int64_t of_training = 0;
    // Unless the data names them itself.
    std::vector<std::string> classes;
  };

  // A class is a column of 0 and 1, or an item in one column of lists. `trained` may be null.
  static absl::StatusOr<Targets> Parse(job::Task task, const Labels& labels,
                                       const v1::Inputs* trained);
  // One row, for samples that are only to be predicted.
  static Targets Unknown(job::Task task, const v1::Inputs& trained);

  bool are_numbers() const { return task == job::Task::kRegression; }
  int64_t width() const { return std::ssize(names); }
  double Number(int64_t row, int64_t column) const { return numbers[row * width() + column]; }
  double InUnits(double standardised, int64_t column) const {
    return standardised * deviations[column] + means[column];
  }
  // Standardised numbers, or a 1 for each class.
  void Read(int64_t row, std::span<float> to) const;

  // From the rows of the training samples, unless a model has been `trained` with another.
  absl::Status FitScale(std::span<const int32_t> rows, const v1::Inputs* trained);
  void Hash(Sha256& hash) const;

  job::Task task = job::Task::kRegression;
  // Of the numbers, or the classes.
  std::vector<std::string> names;
  std::vector<double> numbers;
  std::vector<double> means;
  std::vector<double> deviations;
  // In order, for each row.
  std::vector<std::vector<int32_t>> classes;
};

// Of the values that are not NaN. The deviation is 1 if they are all the same.
struct MeanAndStd {
  static MeanAndStd Of(std::span<const double> values);

  double mean = 0;
  double deviation = 1;
};

}  // namespace lockstep::data
