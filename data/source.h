#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/fetch/catalog.h"
#include "data/progress.h"
#include "data/splits.h"
#include "lockstep/v1/checkpoint.pb.h"

// From a job's `data` to its data sets. Errors start with the field at fault.

namespace lockstep::data {

struct OpenOptions {
  // If set, `data.path` and its files must lie under one of these.
  std::optional<std::vector<Path>> roots;
  // Puts a named data set into the cache. Without it, a missing one is NOT_FOUND.
  std::function<absl::Status(const CatalogEntry&)> download;
  // False reads only what describes the data, which is much quicker.
  bool pixels = true;
  // Those of a trained model, by which images' classes are then numbered. If it has none, folders
  // that are named by numbers are those classes.
  std::optional<std::vector<std::string>> class_names;
  // Of unpacking archives.
  Progress progress = Unwatched;
  // What a trained model was told of its columns and targets. May be null.
  const v1::Inputs* trained = nullptr;
};

absl::StatusOr<Splits> Open(const v1::JobSpec& job, const OpenOptions& options);

// Of an image or a text.
absl::StatusOr<int32_t> LabelOf(const Splits& splits, Split split, int64_t index);

struct DatasetInfo {
  ImageShape shape;
  int64_t classes;
};

// What is known without reading any file, if anything is.
std::optional<DatasetInfo> InfoOf(const v1::DataSpec& spec);

// A few folders under which all that Open has read lies.
std::vector<Path> RootsFor(const v1::DataSpec& spec, const Splits& splits);

// Looks under $LOCKSTEP_DATA_DIR, then in the cache, then among the system's packages.
absl::StatusOr<Splits> OpenNamed(const CatalogEntry& entry, const OpenOptions& options);

// "data.path", or whichever alternative is set.
std::string SourceField(const v1::DataSpec& spec);

// Names the first sample whose label is not below `classes`.
absl::Status CheckLabels(const Dataset& dataset, int64_t classes,
                         const std::vector<std::string>& class_names);

}  // namespace lockstep::data
