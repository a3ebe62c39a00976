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

struct Name {
  std::optional<SplitName> split;
  // Its other words, without a shard's numbers and what follows them.
  std::string rest;
};

Name NameOfTextFile(const Path& file) {
  std::string stem = file.filename();
  stem.resize(stem.size() - FormatOf(file).size());
  stem.resize(std::min(stem.size(), stem.find("-of-0")));
  if (const std::optional<SplitName> whole = SplitNamed(stem)) return {whole};
  Name name = {SplitWithin(stem)};
  // The word in front makes any name yield its words.
  SplitWithin(name.split ? stem : "train " + stem, &name.rest);
  return name;
}

// `chats_val` is a split only beside the likes of `chats_train`, `chats` or `train`, since
// `the_great_train_robbery` is a book.
std::vector<Name> NamesOf(const std::vector<Path>& files) {
  std::vector<Name> names;
  std::map<std::string, std::set<Role>> roles;
  for (const Path& file : files) {
    const Name& name = names.emplace_back(NameOfTextFile(file));
    roles[name.rest].insert(name.split.value_or(SplitName()).role);
  }
  const auto is_clear = [&](const Name& it) {
    return it.rest.empty() || roles[it.rest].size() > 1;
  };
  const bool names_training = std::ranges::any_of(
      names, [&](const Name& it) { return it.split == SplitName() && is_clear(it); });
  const bool names_any =
      std::ranges::any_of(names, [&](const Name& it) { return it.split && is_clear(it); });
  for (Name& name : names) {
    if (names_training || is_clear(name)) continue;
    // In doubt, leaving a file out is reported, and training on a test set would not be.
    if (!names_any || name.split == SplitName()) name.split.reset();
  }
  return names;
}

}  // namespace

TextSplits TextSplits::Of(const std::vector<Path>& files) {
  const std::vector<Name> names = NamesOf(files);
  std::map<SplitName, std::vector<Path>> named;
  TextSplits splits;
  for (size_t i = 0; i < files.size(); ++i) {
    const std::optional<SplitName>& split = names[i].split;
    (split ? named[*split] : splits.train).push_back(files[i]);
  }
  if (named.size() == named.count(SplitName())) return {files};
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
