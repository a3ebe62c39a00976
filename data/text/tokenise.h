#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/file.h"
#include "lockstep/v1/job_spec.pb.h"

namespace lockstep::data {

// A file of text or of records, or those of a folder.
absl::StatusOr<std::vector<Path>> ListTextFiles(const Path& path);

struct TokeniseOptions {
  // Without a folder, each byte is a token.
  Path tokenizer;
  std::vector<Path> train;
  // May be empty.
  std::vector<Path> eval;
  // Whether `eval` is a test set that was only found, and so is skipped if it has no labels.
  bool eval_may_lack_labels = false;
  // What the user should know of how the files were chosen.
  std::vector<std::string> notes;
  // Of a model that has been trained: the heading of its texts, if known, and its classes. They
  // show which column has the texts, and whether a table's first row is a header.
  std::string text_column;
  std::vector<std::string> trained_classes;
  // A classifier's, as far as they are known. If they are `fixed`, the data may have no others.
  std::vector<std::string> classes;
  bool fixed_classes = false;
  bool labelled = true;
  // Hears of the share that is done.
  std::function<void(double)> progress;
};

// Returns what goes in data.tokens. The work is done once for the same contents and settings, and
// what has not been used for 30 days is deleted.
absl::StatusOr<std::string> Tokenise(const v1::JobSpec& spec, const TokeniseOptions& options);

}  // namespace lockstep::data
