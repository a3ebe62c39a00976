#pragma once

#include "base/file.h"
#include "rpc/s3/client.h"

// A coordinator deletes the artifacts that its jobs have no use for, and takes a missing checkpoint
// for lost. So a state and its prefix each name the other, and neither works with a stranger.
namespace lockstep::coordinator {

// In the state.
inline constexpr char kPrefixNote[] = "artifacts.json";

absl::Status ClaimArtifactPrefix(const rpc::s3::Client& client, const S3Url& prefix,
                                 const Path& state);

// For a coordinator that was given none.
absl::Status CheckHasNoArtifactPrefix(const Path& state);

}  // namespace lockstep::coordinator
