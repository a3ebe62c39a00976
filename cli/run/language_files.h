#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "data/text/tokenise.h"
#include "job/job_file.h"
#include "lockstep/v1/checkpoint.pb.h"

// What a job on text needs beside its weights. Errors name the job's field.
namespace lockstep::cli {

// A run's folder keeps them under this name, so that it needs nothing of its source.
inline constexpr char kLanguageFolder[] = "tokenizer";

struct LanguageFiles {
  // Finds or fetches them, and fills in model.transformer and data.max_length. A job that has its
  // architecture already takes those that `run` has kept, if there are any.
  static absl::StatusOr<LanguageFiles> Of(v1::JobSpec& spec, const Path& run = {});

  // Into a new folder, or in place of what that had.
  absl::Status CopyTo(const Path& folder) const;

  // Of the job's own data.
  absl::StatusOr<data::TokeniseOptions> OptionsFor(const v1::JobSpec& spec) const;

  Path config;
  // Without one, each byte is a token.
  Path tokenizer;
  // Of the model's head, if its configuration names them.
  std::vector<std::string> classes;
};

// Has tables read as they were for a trained model, or for the run that a job continues. Either may
// be null.
void ReadAsTrained(const v1::Inputs* trained, data::TokeniseOptions& options);
void ReadAsResumed(const v1::Manifest* resumed, data::TokeniseOptions& options);

// With a progress bar. It fills in data.tokens, and the shard_size if the file gives none.
absl::Status Tokenise(job::JobFile& file, data::TokeniseOptions options);

}  // namespace lockstep::cli
