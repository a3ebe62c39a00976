#include "data/image/picture_source.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/random.h"
#include "base/text.h"
#include "data/image/classes.h"
#include "data/image/layout.h"
#include "data/image/picture_set.h"

namespace lockstep::data {
namespace {

absl::StatusOr<Listings> List(const Path& path, const Progress& progress) {
  absl::StatusOr<Listings> listed = ListPictures(path, progress);
  if (absl::IsNotFound(listed.status())) return AsBadInput(listed.status());
  return listed;
}

std::string DescribeLabels(const Listing& listing) {
  if (!listing.shards.empty())
    return "the .cls files of " + Count(std::ssize(listing.shards), "shard");
  if (IsFolder(listing.source)) return "the names of the folders in " + listing.source.string();
  return absl::StrCat(
      listing.label_heading.empty() ? "" : "the column " + Quoted(listing.label_heading) + " of ",
      listing.source.string());
}

// Moves a share of each class to the result, but never its last picture.
Listing HoldOut(double share, uint64_t seed, Listing& train) {
  std::map<int32_t, int64_t> sizes;
  for (const Listing::Entry& entry : train.entries) ++sizes[entry.label];
  std::vector<Listing::Entry> all = std::exchange(train.entries, {});
  Listing held = train;
  std::map<int32_t, int64_t> seen;
  // In place, since there may be millions.
  auto kept = all.begin();
  for (Listing::Entry& entry : all) {
    const int64_t size = sizes[entry.label];
    const int64_t count =
        std::min(size - 1, std::max<int64_t>(1, std::llround(share * static_cast<double>(size))));
    const uint32_t stream = StreamId(Purpose::kHoldOut, entry.label);
    const bool is_held = Shuffled(seen[entry.label]++, size, seed, stream) < count;
    std::swap(is_held ? held.entries.emplace_back() : *kept++, entry);
  }
  all.erase(kept, all.end());
  train.entries = std::move(all);
  return held;
}

}  // namespace

absl::StatusOr<Splits> OpenPictures(const v1::DataSpec& spec,
                                    const std::optional<std::vector<std::string>>& known,
                                    const Progress& progress) {
  ASSIGN_OR_RETURN(Listings listed, List(spec.path(), progress));
  auto& [train, eval, notes] = listed;
  if (spec.has_eval_path()) {
    ASSIGN_OR_RETURN(Listings given, List(spec.eval_path(), progress));
    if (eval && spec.eval_path() != spec.path()) {
      notes.push_back(absl::StrCat("left out ", Count(std::ssize(eval->entries), "picture"),
                                   " of the validation set, since data.eval_path takes its place"));
    }
    eval = std::move(given.eval).value_or(std::move(given.train));
    std::ranges::move(given.notes, std::back_inserter(notes));
  }
  train.may_be_numbered |= known.has_value();
  Splits splits = {.class_names = known.value_or(std::vector<std::string>()),
                   .on_disk = true,
                   .notes = std::move(notes)};
  if (splits.class_names.empty()) {
    ASSIGN_OR_RETURN(splits.class_names, ClassNamesOf(train));
    if (splits.class_names.size() == 1) {
      return BadInput(train.source.string(), ": holds only the class ",
                      Quoted(splits.class_names[0]),
                      "; give the folder that has a folder for each class");
    }
  }
  splits.notes.insert(splits.notes.begin(), "the labels are from " + DescribeLabels(train));
  if (std::string warning = WarnOfLookalikes(splits.class_names); !warning.empty())
    splits.notes.push_back(std::move(warning));
  RETURN_IF_ERROR(AssignClasses(splits.class_names, train));
  splits.real_folders = std::move(train.real_folders);
  if (eval) {
    RETURN_IF_ERROR(AssignClasses(splits.class_names, *eval));
    splits.real_folders.merge(eval->real_folders);
    splits.notes.push_back("those for evaluation are from " + DescribeLabels(*eval));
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
  splits.eval = splits.train = NewPictureSet(std::move(train));
  if (eval && !eval->entries.empty()) splits.eval = NewPictureSet(*std::move(eval));
  const ImageShape shape = splits.train->shape();
  splits.photographs = !shape.known() || std::min(shape.height, shape.width) > 64;
  return splits;
}

}  // namespace lockstep::data
