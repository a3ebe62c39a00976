#include "data/image/image_source.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>
#include <utility>

#include "base/random.h"
#include "base/text.h"
#include "data/formats/parquet_files.h"
#include "data/holdout.h"
#include "data/image/classes.h"
#include "data/image/image_set.h"
#include "data/image/layout.h"
#include "data/image/packed.h"
#include "data/names.h"
#include "data/targets.h"

namespace lockstep::data {
namespace {

absl::StatusOr<Listings> List(const v1::JobSpec& job, const Path& path, const Progress& progress) {
  using enum LabelColumns::Kind;
  const job::Task task = job::TaskOf(job);
  const LabelColumns columns = {task == job::Task::kRegression   ? kNumbers
                                : task == job::Task::kMultiLabel ? kClasses
                                                                 : kOneClass,
                                {job.data().target().begin(), job.data().target().end()}};
  absl::StatusOr<Listings> listed = ListImages(path, progress, columns);
  if (listed.ok()) return listed;
  if (const ParquetFiles found = ParquetFiles::Find(path);
      !found.empty() && !found.has_other_data()) {
    return BadInput(path.string(), ": is Parquet, which `lockstep train` and `lockstep submit` ",
                    "read on their own machine, and only if data.path is Parquet there");
  }
  if (!absl::IsNotFound(listed.status())) return listed;
  return BadInput(listed.status().message(),
                  IsTableName(path.native()) ? "; a table of features needs data.target" : "");
}

// With the images of data.eval_path in the place of the validation set.
absl::StatusOr<Listings> ListBoth(const v1::JobSpec& job, const Progress& progress) {
  const v1::DataSpec& spec = job.data();
  ASSIGN_OR_RETURN(Listings listed, List(job, spec.path(), progress));
  if (!spec.has_eval_path()) return listed;
  ASSIGN_OR_RETURN(Listings given, List(job, spec.eval_path(), progress));
  if (listed.eval && spec.eval_path() != spec.path()) {
    listed.notes.push_back(
        absl::StrCat("left out ", Count(std::ssize(listed.eval->entries), "image"),
                     " of the validation set, since data.eval_path takes its place"));
  }
  listed.eval = std::move(given.eval).value_or(std::move(given.train));
  std::ranges::move(given.notes, std::back_inserter(listed.notes));
  return listed;
}

// Numbers the labels of both as rows of the result.
absl::StatusOr<Targets> TargetsOf(job::Task task, Listings& listed, const v1::Inputs* trained) {
  Targets::Labels labels = {
      listed.train.target_headings, {}, std::ssize(listed.train.labels), listed.train.classes};
  for (Listing* listing : {&listed.train, listed.eval ? &*listed.eval : nullptr}) {
    if (listing == nullptr) continue;
    const auto first = static_cast<int32_t>(labels.texts.size());
    labels.texts.resize(first + listing->labels.size());
    for (const auto& [text, number] : listing->labels) labels.texts[first + number] = text;
    for (Listing::Entry& entry : listing->entries) entry.label += first;
  }
  return At(listed.train.source.string(), Targets::Parse(task, labels, trained));
}

absl::Status NumberClasses(const std::optional<std::vector<std::string>>& known, Listings& listed,
                           Splits& splits) {
  Listing& train = listed.train;
  train.may_be_numbered |= known.has_value();
  splits.class_names = known.value_or(std::vector<std::string>());
  if (splits.class_names.empty()) {
    ASSIGN_OR_RETURN(splits.class_names, ClassNamesOf(train));
    if (splits.class_names.size() == 1) {
      return BadInput(train.source.string(), ": holds only the class ",
                      Quoted(splits.class_names[0]),
                      "; give the folder that has a folder for each class");
    }
  }
  if (std::string warning = WarnOfLookalikes(splits.class_names); !warning.empty())
    splits.notes.push_back(std::move(warning));
  RETURN_IF_ERROR(AssignClasses(splits.class_names, train));
  return listed.eval ? AssignClasses(splits.class_names, *listed.eval) : absl::OkStatus();
}

Listing HoldOut(const Holdout& holdout, Listing& train) {
  std::vector<Listing::Entry> all = std::exchange(train.entries, {});
  Listing held = train;
  for (int64_t i = 0; i < std::ssize(all); ++i)
    (holdout.Has(i) ? held : train).entries.push_back(std::move(all[i]));
  return held;
}

std::string DescribeLabels(const Listing& listing) {
  const int64_t shards = std::ssize(listing.shards);
  if (shards > 0 && listing.target_headings.empty())
    return "the .cls files of " + Count(shards, "shard");
  if (shards == 0 && IsFolder(listing.source))
    return "the names of the folders in " + listing.source.string();
  return absl::StrCat(
      listing.label_heading.empty() ? "" : "the column " + Quoted(listing.label_heading) + " of ",
      (shards > 0 ? listing.shards[0].path : listing.source).string(),
      shards > 1 ? " and " + Count(shards - 1, "other file") : "");
}

// Moves a share of each class to the result, but never its last image.
Listing HoldOutByClass(double share, uint64_t seed, Listing& train) {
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

// A manifest may list a file several times, to oversample it. `hold_out` sees each file once, and
// no row of a file that it takes stays in `train`.
Listing HoldOutFiles(const std::function<Listing(Listing&)>& hold_out, Listing& train) {
  const bool is_manifest = !train.target_headings.empty() && train.shards.empty();
  if (!is_manifest) return hold_out(train);
  const auto file_of = [](const Listing::Entry& row) {
    return Path(row.name).lexically_normal().string();
  };
  std::vector<Listing::Entry> rows = std::exchange(train.entries, {});
  std::set<std::string> files;
  for (const Listing::Entry& row : rows) {
    if (files.insert(file_of(row)).second) train.entries.push_back(row);
  }
  Listing held = hold_out(train);
  files.clear();
  for (const Listing::Entry& row : held.entries) files.insert(file_of(row));
  std::erase_if(rows, [&](const Listing::Entry& row) { return files.contains(file_of(row)); });
  train.entries = std::move(rows);
  return held;
}

}  // namespace

absl::StatusOr<Splits> OpenImages(const v1::JobSpec& job,
                                  const std::optional<std::vector<std::string>>& known,
                                  const v1::Inputs* trained, const Progress& progress) {
  const v1::DataSpec& spec = job.data();
  ASSIGN_OR_RETURN(Listings listed,
                   spec.has_pictures() ? ListPacked(spec) : ListBoth(job, progress));
  auto& [train, eval, notes] = listed;
  Splits splits = {.on_disk = true, .notes = std::move(notes)};
  splits.has_label_columns =
      !train.target_headings.empty() || (eval && !eval->target_headings.empty());
  splits.notes.insert(splits.notes.begin(), "the labels are from " + DescribeLabels(train));
  if (const job::Task task = job::TaskOf(job); job::LearnsTargets(task)) {
    splits.targets = std::make_shared<Targets>();
    ASSIGN_OR_RETURN(*splits.targets, TargetsOf(task, listed, trained));
  } else {
    RETURN_IF_ERROR(NumberClasses(known, listed, splits));
  }
  splits.real_folders = std::move(train.real_folders);
  if (eval) {
    splits.real_folders.merge(eval->real_folders);
    splits.notes.push_back("those for validation are from " + DescribeLabels(*eval));
  } else if (const double share = spec.has_holdout() ? spec.holdout() : kDefaultHoldout;
             share > 0) {
    const auto hold_out = [&](Listing& from) {
      return splits.targets ? HoldOut(Holdout(spec, std::ssize(from.entries)), from)
                            : HoldOutByClass(share, spec.holdout_seed(), from);
    };
    const int64_t rows = std::ssize(train.entries);
    eval = HoldOutFiles(hold_out, train);
    splits.has_holdout = !eval->entries.empty();
    if (const int64_t repeats = rows - std::ssize(train.entries) - std::ssize(eval->entries);
        repeats > 0) {
      splits.notes.push_back(absl::StrCat("left out ", Count(repeats, "repeated row"),
                                          " of the images that are held out"));
    }
    splits.notes.push_back(
        eval->entries.empty()
            ? "there are too few images to hold any out, so evaluation uses the training set"
            : absl::StrCat("there is no validation set, so ",
                           Count(std::ssize(eval->entries), "image"),
                           " are held out; data.holdout changes that"));
  }
  splits.eval = splits.train = NewImageSet(std::move(train));
  if (eval && !eval->entries.empty()) splits.eval = NewImageSet(*std::move(eval));
  const ImageShape shape = splits.train->shape();
  splits.photographs = !shape.known() || std::min(shape.height, shape.width) > 64;
  return splits;
}

}  // namespace lockstep::data
