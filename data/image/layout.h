#pragma once

#include "data/image/listing.h"
#include "data/progress.h"

// Decides what a folder of images means.
//
// 1. Each table, folder and shard in it belongs to the split that its name says, or to none.
// 2. A split is read from its table; or else from its folder, by these same rules; or else from its
//    shards.
// 3. With no training split, the rest is the training set: the one folder that wraps it, class
//    folders, a table, or shards.
// 4. Whatever could mean two things is refused, and every file that is not used is counted in a
//    note.

namespace lockstep::data {

// `path` may also be a table or a shard. NOT_FOUND if it holds no labelled images.
absl::StatusOr<Listings> ListImages(const Path& path, const Progress& progress = Unwatched,
                                    const LabelColumns& columns = {});

}  // namespace lockstep::data
