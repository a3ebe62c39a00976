#include "data/picture_source.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "base/random.h"
#include "base/text.h"
#include "data/csv.h"
#include "data/picture.h"
#include "data/picture_set.h"
#include "data/tar.h"

namespace lockstep::data {
namespace {

bool IsShard(const Path& path) {
  return HasExtension(path, {".tar", ".tgz"}) || HasExtension(path.stem(), {".tar"});
}

// Files or folders, sorted by what their names say that they hold.
struct BySplit {
  void Add(const Path& path, bool any_word) {
    const std::string stem = any_word ? path.stem() : path.filename();
    std::vector<std::string_view> words = {stem};
    if (any_word) words = absl::StrSplit(stem, absl::ByAnyChar("-_. 0123456789"));
    for (const std::string_view word : words) {
      if (NamesTraining(word)) return train.push_back(path);
      if (const std::optional<int> rank = RankAsEvaluation(word))
        return eval[*rank].push_back(path);
    }
    others.push_back(path);
  }

  bool empty() const { return train.empty() && eval.empty() && others.empty(); }

  std::vector<Path> train;
  std::map<int, std::vector<Path>> eval;
  std::vector<Path> others;
};

absl::StatusOr<Listings> List(const Path& path, bool may_have_splits);

absl::StatusOr<Listing> ListOne(const std::vector<Path>& paths) {
  if (IsShard(paths[0]) && !IsFolder(paths[0])) return ListShards(paths);
  if (paths.size() > 1) {
    return BadInput(paths[0].parent_path().string(), ": holds both ", paths[0].filename().string(),
                    " and ", paths[1].filename().string(), "; give the one that you mean");
  }
  ASSIGN_OR_RETURN(Listings listings, List(paths[0], /*may_have_splits=*/false));
  return std::move(listings.train);
}

// The evaluation set that was found replaces any that the listings have.
absl::StatusOr<Listings> WithEvaluation(Listings listings, const BySplit& found) {
  if (found.eval.empty()) return listings;
  listings.eval.reset();
  absl::StatusOr<Listing> eval = ListOne(found.eval.begin()->second);
  // A competition's test set has no labels.
  if (!eval.ok() && found.eval.begin()->first >= RankAsEvaluation("test") &&
      absl::IsNotFound(eval.status())) {
    return listings;
  }
  ASSIGN_OR_RETURN(listings.eval, std::move(eval));
  return listings;
}

absl::StatusOr<Listings> ListSplits(const BySplit& found) {
  std::vector<Path> train = found.train.empty() ? found.others : found.train;
  const bool only_eval = train.empty();
  if (only_eval) train = found.eval.begin()->second;
  if (train.size() == 1 && IsTable(train[0]) && (only_eval || found.eval.empty()))
    return ListCsv(train[0]);
  Listings listings;
  ASSIGN_OR_RETURN(listings.train, ListOne(train));
  if (only_eval) return listings;
  return WithEvaluation(std::move(listings), found);
}

// Whether the list gives several labels to the pictures of one of this folder's folders, which then
// are not classes.
bool MixesLabels(const Listing& list, const Path& folder) {
  std::map<Path, int32_t> labels;
  return std::ranges::any_of(list.entries, [&](const Listing::Entry& entry) {
    const Path name = (list.root / entry.name).lexically_normal();
    const Path inside = name.lexically_relative(folder.lexically_normal());
    const Path top = inside.has_parent_path() ? *inside.begin() : Path();
    return labels.try_emplace(top, entry.label).first->second != entry.label;
  });
}

// NOT_FOUND if it holds no labelled pictures.
absl::StatusOr<Listings> List(const Path& path, bool may_have_splits) {
  if (!IsFolder(path)) {
    if (IsPictureName(path.native()))
      return BadInput(path.string(), ": is one picture, not a data set");
    if (!IsShard(path)) return ListCsv(path);
    ASSIGN_OR_RETURN(Listing shard, ListShards({path}));
    return Listings{std::move(shard)};
  }
  RETURN_IF_ERROR(CheckReadable(path));
  BySplit folders;
  BySplit tables;
  BySplit shards;
  for (const Path& entry : Entries(path)) {
    if (IsHidden(entry)) continue;
    if (IsFolder(entry)) {
      folders.Add(entry, /*any_word=*/false);
    } else if (IsTable(entry) || IsShard(entry)) {
      (IsTable(entry) ? tables : shards).Add(entry, /*any_word=*/true);
    }
  }
  absl::StatusOr<Listings> listed = absl::NotFoundError(absl::StrCat(
      path.string(),
      ": holds no folders of JPEG, PNG or WebP pictures by class, no CSV list, no tar ",
      "shards, and no CIFAR, IDX or NumPy files"));
  // A class may be called `train`, so that must have classes of its own.
  if (may_have_splits && (!folders.train.empty() || (folders.others.empty() && !folders.empty()))) {
    absl::StatusOr<Listings> split = ListSplits(folders);
    if (!absl::IsNotFound(split.status())) return split;
    if (!folders.train.empty() && ListOne(folders.train).ok()) return split;
  }
  if (!shards.empty() && folders.empty()) return ListSplits(shards);
  if (!folders.empty() && tables.train.size() == 1) {
    absl::StatusOr<Listings> table = ListCsv(tables.train[0]);
    if (table.ok() && MixesLabels(table->train, path))
      return WithEvaluation(*std::move(table), tables);
  }
  ASSIGN_OR_RETURN(Listing classes, ListClassFolders(path));
  const bool by_class = classes.labels.size() > 1 && folders.train.empty();
  if (!by_class && !tables.empty()) return ListSplits(tables);
  if (!classes.entries.empty()) return Listings{std::move(classes)};
  return shards.empty() ? std::move(listed) : ListSplits(shards);
}

std::optional<int32_t> AsClassNumber(const std::string& label) {
  double number = 0;
  if (!absl::SimpleAtod(label, &number) || number != std::floor(number) || number < 0 ||
      number >= kMaxClasses) {
    return std::nullopt;
  }
  return static_cast<int32_t>(number);
}

std::vector<std::string> ClassNamesOf(const Listing& train) {
  const auto names = std::views::keys(train.labels);
  const auto is_number = [](const std::string& label) { return AsClassNumber(label).has_value(); };
  if (train.may_be_numbered && std::ranges::all_of(names, is_number)) return {};
  return {names.begin(), names.end()};
}

// Two spellings of one label would otherwise become two classes unnoticed.
void WarnOfLookalikes(Splits& splits) {
  std::map<std::string, std::string_view> spellings;
  for (const std::string& name : splits.class_names) {
    const auto [first, is_new] =
        spellings.try_emplace(LooseName(absl::StripSuffix(name, ".")), name);
    if (is_new) continue;
    return splits.notes.push_back(absl::StrCat("warning: ", Quoted(first->second), " and ",
                                               Quoted(name), " are taken as two classes"));
  }
}

absl::Status AssignClasses(const std::vector<std::string>& names, Listing& listing) {
  if (listing.entries.empty()) return BadInput(listing.source.string(), ": holds no pictures");
  std::map<std::string_view, int32_t> known;
  for (const std::string& name : names) known.emplace(name, known.size());
  std::vector<int32_t> classes(listing.labels.size());
  for (const auto& [label, number] : listing.labels) {
    const auto named = known.find(label);
    const std::optional<int32_t> found =
        named != known.end() ? std::optional(named->second) : std::nullopt;
    const std::optional<int32_t> settled = names.empty() ? AsClassNumber(label) : found;
    if (!settled) {
      return BadInput(listing.source.string(), ": has the class ", Quoted(label),
                      ", which the training set does not",
                      names.empty() ? "" : "; " + Suggest(label, names));
    }
    classes[number] = *settled;
  }
  for (Listing::Entry& entry : listing.entries) entry.label = classes[entry.label];
  return absl::OkStatus();
}

// Moves a share of each class to the result, but never its last picture.
Listing HoldOut(double share, uint64_t seed, Listing& train) {
  std::map<int32_t, int64_t> sizes;
  for (const Listing::Entry& entry : train.entries) ++sizes[entry.label];
  std::vector<Listing::Entry> all = std::exchange(train.entries, {});
  Listing held = train;
  std::map<int32_t, int64_t> seen;
  for (Listing::Entry& entry : all) {
    const int64_t size = sizes[entry.label];
    const int64_t count =
        std::min(size - 1, std::max<int64_t>(1, std::llround(share * static_cast<double>(size))));
    const uint32_t stream = StreamId(Purpose::kHoldOut, entry.label);
    (Shuffled(seen[entry.label]++, size, seed, stream) < count ? held : train)
        .entries.push_back(std::move(entry));
  }
  return held;
}

}  // namespace

absl::StatusOr<Listings> ListPictures(const Path& path) {
  return List(path, /*may_have_splits=*/true);
}

absl::StatusOr<Splits> OpenPictures(const v1::DataSpec& spec,
                                    const std::optional<std::vector<std::string>>& known) {
  const std::vector<std::string> class_names = known.value_or(std::vector<std::string>());
  absl::StatusOr<Listings> listed = ListPictures(spec.path());
  RETURN_IF_ERROR(AsBadInput(listed.status()));
  auto& [train, eval] = *listed;
  if (spec.has_eval_path()) {
    absl::StatusOr<Listings> given = ListPictures(spec.eval_path());
    RETURN_IF_ERROR(AsBadInput(given.status()));
    eval = std::move(given->eval).value_or(std::move(given->train));
  }
  train.may_be_numbered |= known.has_value();
  Splits splits = {.class_names = class_names.empty() ? ClassNamesOf(train) : class_names};
  if (class_names.empty() && splits.class_names.size() == 1) {
    return BadInput(train.source.string(), ": holds only the class ", Quoted(splits.class_names[0]),
                    "; give the folder that has a folder for each class");
  }
  if (splits.class_names.size() > kMaxClasses)
    return BadInput("has over ", Count(kMaxClasses, "label"));
  WarnOfLookalikes(splits);
  RETURN_IF_ERROR(AssignClasses(splits.class_names, train));
  splits.real_folders = std::move(train.real_folders);
  int64_t passed_over = train.passed_over;
  if (eval) {
    RETURN_IF_ERROR(AssignClasses(splits.class_names, *eval));
    splits.real_folders.merge(eval->real_folders);
    passed_over += eval->passed_over;
  } else if (const double share = spec.has_holdout() ? spec.holdout() : kDefaultHoldout;
             share > 0) {
    eval = HoldOut(share, spec.holdout_seed(), train);
    splits.notes.push_back(
        eval->entries.empty()
            ? "there are too few pictures to hold any out, so evaluation uses the training set"
            : absl::StrCat("there is no validation set, so ",
                           Count(std::ssize(eval->entries), "picture"),
                           " are held out; data.holdout changes that"));
  }
  if (passed_over > 0) {
    splits.notes.push_back(absl::StrCat("passed over ", Count(passed_over, "file"),
                                        " not named as JPEG, PNG or WebP, or in no class"));
  }
  splits.eval = splits.train = NewPictureSet(std::move(train));
  if (eval && !eval->entries.empty()) splits.eval = NewPictureSet(*std::move(eval));
  const ImageShape shape = splits.train->shape();
  splits.photographs = !shape.known() || std::min(shape.height, shape.width) > 64;
  return splits;
}

}  // namespace lockstep::data
