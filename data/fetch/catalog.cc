#include "data/fetch/catalog.h"

#include <algorithm>

namespace lockstep::data {
namespace {

const std::vector<CatalogEntry>& Catalog() {
  static const std::vector<CatalogEntry> catalog = {
      {.name = "mnist",
       .mirrors = {"https://ossci-datasets.s3.amazonaws.com/mnist/",
                   "https://storage.googleapis.com/cvdf-datasets/mnist/"},
       .files = {{"train-images-idx3-ubyte.gz",
                  "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db"},
                 {"train-labels-idx1-ubyte.gz",
                  "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5"},
                 {"t10k-images-idx3-ubyte.gz",
                  "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7"},
                 {"t10k-labels-idx1-ubyte.gz",
                  "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2"}},
       .shape = {28, 28, 1},
       .classes = 10},
      {.name = "fashion_mnist",
       .mirrors = {"https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/"
                   "fashion/",
                   "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"},
       .files = {{"train-images-idx3-ubyte.gz",
                  "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"},
                 {"train-labels-idx1-ubyte.gz",
                  "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"},
                 {"t10k-images-idx3-ubyte.gz",
                  "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b"},
                 {"t10k-labels-idx1-ubyte.gz",
                  "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"}},
       .system_folder = "/usr/share/datasets/fashion-mnist",
       .shape = {28, 28, 1},
       .classes = 10},
      {.name = "cifar10",
       .mirrors = {"https://www.cs.toronto.edu/~kriz/"},
       .files = {{"cifar-10-binary.tar.gz",
                  "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"}},
       .shape = {32, 32, 3},
       .classes = 10},
      {.name = "cifar100",
       .mirrors = {"https://www.cs.toronto.edu/~kriz/"},
       .files = {{"cifar-100-binary.tar.gz",
                  "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"}},
       .shape = {32, 32, 3},
       .classes = 100},
  };
  return catalog;
}

}  // namespace

std::vector<std::string> CatalogNames() {
  std::vector<std::string> names;
  names.reserve(Catalog().size());
  for (const CatalogEntry& entry : Catalog()) names.emplace_back(entry.name);
  return names;
}

const CatalogEntry* FindInCatalog(std::string_view name) {
  const auto entry = std::ranges::find(Catalog(), name, &CatalogEntry::name);
  return entry == Catalog().end() ? nullptr : &*entry;
}

Path CacheFolderOf(const CatalogEntry& entry) { return CacheFolder() / "data" / entry.name; }

}  // namespace lockstep::data
