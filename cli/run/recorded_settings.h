#pragma once

#include <optional>
#include <string_view>

#include "cli/run/checkpoint_folder.h"
#include "job/job_file.h"

// A run keeps the settings that it was given by default, even where a new job would get others.

namespace lockstep::cli {

// What a job may resume from.
struct Earlier {
  // Of the run that the job continues, or null.
  const v1::Manifest* manifest() const {
    return resumed ? &resumed->manifest : in_folder ? &*in_folder : nullptr;
  }

  // Of --resume. The job then needs no starting weights, except as LoRA's base.
  std::optional<SavedState> resumed;
  // Of the newest checkpoint in --out.
  std::optional<v1::Manifest> in_folder;
};

// The model's or the tokenizer's repository may have moved on since the run began.
void KeepRevision(v1::ModelSpec& model, const Earlier& earlier);

// It changes the rounding, so it is recorded and a run keeps its own.
void ChoosePrefixSharing(v1::JobSpec& spec, const Earlier& earlier);

// The shard size, the order of sums and the transforms. Returns whether the transforms are settled.
bool KeepRecordedDefaults(job::JobFile& file, const Earlier& earlier);

// Gives `model` those of the architecture's settings that it lacks.
void InheritSettings(const v1::ModelSpec& from, v1::ModelSpec& model);

// Whether a key may differ between a job that has seen the run's record and one that has not.
bool MayComeFromRecord(std::string_view path);

}  // namespace lockstep::cli
