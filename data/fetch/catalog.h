#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "data/dataset.h"

namespace lockstep::data {

// A public data set that a job can ask for by name.
struct CatalogEntry {
  struct File {
    std::string_view name;
    // For an IDX file, of the contents after gunzip, since mirrors compress them differently.
    std::string_view sha256;
  };

  std::string_view name;
  // Tried in order. Each ends in a slash.
  std::vector<std::string_view> mirrors;
  // Four IDX files, or one .tar.gz to unpack.
  std::vector<File> files;
  // Where a distribution's package installs it, if any does.
  std::string_view system_folder;
  ImageShape shape;
  int64_t classes;
};

std::vector<std::string> CatalogNames();

// Null if there is none.
const CatalogEntry* FindInCatalog(std::string_view name);

// Where a download of it goes. An archive's files go in this folder within.
inline constexpr char kUnpackedFolder[] = "unpacked";
Path CacheFolderOf(const CatalogEntry& entry);

}  // namespace lockstep::data
