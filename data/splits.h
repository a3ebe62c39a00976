#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"
#include "data/dataset.h"

namespace lockstep::data {

inline constexpr int kMaxClasses = 1'000'000;
// Of the training set, where there is no other to evaluate on.
inline constexpr double kDefaultHoldout = 0.1;

class RecordSet;
class TokenSet;
struct TableEncoding;
struct Targets;

enum class Split : uint8_t { kTrain, kEval };

struct Splits {
  // Labelled images. They are null if the data is of records or of text.
  std::shared_ptr<Dataset> train;
  std::shared_ptr<Dataset> eval;
  // Empty if the classes are only numbers.
  std::vector<std::string> class_names;
  // Image files that are not all of one small size.
  bool photographs = false;
  // Samples are read from their files when they are needed.
  bool on_disk = false;
  // Where the files really are.
  std::set<Path> real_folders;
  // What the user should know of how the data was read.
  std::vector<std::string> notes;
  // Samples with any named fields, in place of images.
  std::shared_ptr<RecordSet> train_records;
  std::shared_ptr<RecordSet> eval_records;
  // Or text.
  std::shared_ptr<TokenSet> train_tokens;
  std::shared_ptr<TokenSet> eval_tokens;
  // For multi_label and regression. A sample's label is then a row of these.
  std::shared_ptr<Targets> targets;
  // If the images are the rows of a table.
  std::shared_ptr<const TableEncoding> table;
  // Images whose labels are from columns, which data.target can choose.
  bool has_label_columns = false;
  // The evaluation set was taken out of the training data.
  bool has_holdout = false;
  // Arrays with values outside 0 to 1.
  bool unscaled = false;
};

}  // namespace lockstep::data
