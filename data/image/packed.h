#pragma once

#include <string>

#include "data/image/listing.h"
#include "lockstep/v1/job_spec.pb.h"

// The images that were taken out of Parquet files. Their folder has pictures.json, which lists
// each split's Parquet files. SPLIT.bin has the image files end to end, and SPLIT.index has for
// each "FILE ROW BYTES LABEL" and a zero byte. FILE counts from 0, and ROW from 1.
namespace lockstep::data {

inline constexpr char kPackedManifest[] = "pictures.json";

// In this machine's cache. An absolute path stands for itself.
Path ImagesFolder(const std::string& name);

// Those of data.pictures. Each is named by its Parquet file and its row.
absl::StatusOr<Listings> ListPacked(const v1::DataSpec& spec);

}  // namespace lockstep::data
