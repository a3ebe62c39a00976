#include "data/catalog.h"

#include <algorithm>

namespace lockstep::data {
namespace {

constexpr std::array<CatalogEntry, 2> kCatalog = {{
    {.name = "mnist",
     .mirrors = {"https://ossci-datasets.s3.amazonaws.com/mnist/",
                 "https://storage.googleapis.com/cvdf-datasets/mnist/"},
     .files = {{{"train-images-idx3-ubyte.gz",
                 "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"},
                {"train-labels-idx1-ubyte.gz",
                 "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"},
                {"t10k-images-idx3-ubyte.gz",
                 "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"},
                {"t10k-labels-idx1-ubyte.gz",
                 "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"}}},
     .shape = {28, 28, 1},
     .classes = 10},
    {.name = "fashion_mnist",
     .mirrors = {"https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/"
                 "fashion/",
                 "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"},
     .files = {{{"train-images-idx3-ubyte.gz",
                 "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"},
                {"train-labels-idx1-ubyte.gz",
                 "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"},
                {"t10k-images-idx3-ubyte.gz",
                 "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b"},
                {"t10k-labels-idx1-ubyte.gz",
                 "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"}}},
     .system_folder = "/usr/share/datasets/fashion-mnist",
     .shape = {28, 28, 1},
     .classes = 10},
}};

}  // namespace

std::vector<std::string> CatalogNames() {
  std::vector<std::string> names;
  names.reserve(kCatalog.size());
  for (const CatalogEntry& entry : kCatalog) names.emplace_back(entry.name);
  return names;
}

const CatalogEntry* FindInCatalog(std::string_view name) {
  const auto* entry = std::ranges::find(kCatalog, name, &CatalogEntry::name);
  return entry == kCatalog.end() ? nullptr : entry;
}

Path CacheFolderOf(const CatalogEntry& entry) { return CacheFolder() / "data" / entry.name; }

absl::StatusOr<std::optional<IdxFiles>> FindLocalCopy(const CatalogEntry& entry) {
  if (const Path own = Environment("LOCKSTEP_DATA_DIR"); !own.empty()) {
    ASSIGN_OR_RETURN(std::optional<IdxFiles> files, FindIdxFiles(own / entry.name));
    if (files) return files;
  }
  for (const Path& folder : {CacheFolderOf(entry), Path(entry.system_folder)}) {
    // Half a copy here is an interrupted download, not a mistake of the user's.
    if (auto files = FindIdxFiles(folder); !folder.empty() && files.ok() && *files) return files;
  }
  return std::nullopt;
}

}  // namespace lockstep::data
