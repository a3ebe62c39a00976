#pragma once

#include <memory>

#include "data/dataset.h"
#include "data/image/listing.h"

namespace lockstep::data {

// Reads each image when it is asked for, and so holds nothing but the listing, whose labels must
// be classes. Its shape is that of a few of the images, if those agree.
std::shared_ptr<Dataset> NewImageSet(Listing listing);

}  // namespace lockstep::data
