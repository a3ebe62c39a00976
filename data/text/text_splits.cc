#include "data/text/text_splits.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "data/names.h"
#include "data/parse/cache.h"

namespace lockstep::data {
namespace {

// `rest` gets the name's other words, without a shard's numbers and what follows them.
std::optional<SplitName> SplitOfTextFile(const Path& file, std::string* rest = nullptr) {
  std::string name = file.filename();
  name.resize(name.size() - FormatOf(file).size());
  name.resize(std::min(name.size(), name.find("-of-0")));
  if (rest != nullptr) rest->clear();
  if (const std::optional<SplitName> whole = SplitNamed(name)) return whole;
  // The word in front makes any name yield its words.
  if (rest != nullptr) SplitWithin(SplitWithin(name) ? name : "train " + name, rest);
  return SplitWithin(name);
}

// `chats_val` is a split only beside the likes of `chats_train` or `chats`, since
// `the_great_train_robbery` is a book.
bool NameSplits(const std::vector<Path>& files) {
  std::map<std::string, std::set<Role>> roles;
  for (const Path& file : files) {
    std::string rest;
    const std::optional<SplitName> split = SplitOfTextFile(file, &rest);
    roles[rest].insert(split.value_or(SplitName()).role);
    if ((split && rest.empty()) || roles[rest].size() > 1) return true;
  }
  return false;
}

}  // namespace

TextSplits TextSplits::Of(const std::vector<Path>& files) {
  if (!NameSplits(files)) return {files};
  std::map<SplitName, std::vector<Path>> named;
  TextSplits splits;
  for (const Path& file : files) {
    const std::optional<SplitName> split = SplitOfTextFile(file);
    (split ? named[*split] : splits.train).push_back(file);
  }
  if (splits.train.empty() || named.contains(SplitName())) {
    const bool trains = named.contains(SplitName());
    splits.train = std::move(named.extract(named.begin()).mapped());
    if (!trains) return splits;
  }
  if (named.empty()) return splits;
  splits.eval = std::move(named.begin()->second);
  splits.eval_is_test = named.begin()->first.role == Role::kTest;
  return splits;
}

}  // namespace lockstep::data
