#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/idx.h"

namespace lockstep::data {

// A public data set that a job can ask for by name.
struct CatalogEntry {
  struct File {
    std::string_view name;
    // Of the contents after gunzip, since mirrors compress them differently.
    std::string_view sha256;
  };

  std::string_view name;
  // Tried in order. Each ends in a slash.
  std::array<std::string_view, 2> mirrors;
  std::array<File, 4> files;
  // Where a distribution's package installs it, if any does.
  std::string_view system_folder;
  ImageShape shape;
  int64_t classes;
};

std::vector<std::string> CatalogNames();

// Null if there is none.
const CatalogEntry* FindInCatalog(std::string_view name);

// Where a download of it goes.
Path CacheFolderOf(const CatalogEntry& entry);

// Looks under $LOCKSTEP_DATA_DIR, then in the cache, then among the system's packages.
absl::StatusOr<std::optional<IdxFiles>> FindLocalCopy(const CatalogEntry& entry);

}  // namespace lockstep::data
