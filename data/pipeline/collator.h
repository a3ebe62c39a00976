#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "data/image/transforms.h"
#include "data/pipeline/feed.h"
#include "ops/core/microbatch.h"
#include "ops/core/uploader.h"

namespace lockstep::data {

// All that decides a microbatch's bytes.
struct ShardRequest {
  // Of the whole batch.
  Range batch_places() const {
    const int64_t first = places.begin - (info.position - info.batch_position);
    return {first, first + info.batch_samples};
  }

  ops::ShardInfo info;
  // Places in the epoch's order of samples.
  Range places;
  uint32_t epoch = 0;
};

// Turns requests for one split of a job into microbatches. Thread-safe.
class Collator {
 public:
  // Where a microbatch is written. Its memory grows if need be.
  struct Output {
    std::vector<float>& memory;
    Scratch& scratch;
    std::stop_token stop;
  };

  virtual ~Collator() = default;

  int64_t size() const { return size_; }
  const ops::Schema& schema() const { return schema_; }
  // Of the longest samples. A feed may bring longer ones.
  const ops::Lengths& longest() const { return longest_; }
  ops::MicrobatchLayout LargestLayout(int64_t samples) const {
    return {schema_, {samples, samples, longest_}};
  }

  // Returns the microbatch's size in bytes.
  absl::StatusOr<int64_t> Fill(const ShardRequest& request, const Output& output) const;
  // The same in `pinned`, and with its images as bytes if that loses nothing. Only a microbatch
  // that is larger than that goes to the output's memory, and is then never coded.
  absl::StatusOr<ops::HostMicrobatch> FillPinned(const ShardRequest& request,
                                                 std::span<float> pinned,
                                                 const Output& output) const;
  // Before any call of Fill. The samples then come from there.
  void SetFeed(std::shared_ptr<Feed> feed) { feed_ = std::move(feed); }
  // Before any call of Fill. Texts then share no prefix.
  virtual void KeepSamplesWhole() {}

  // The sample at one of a request's places, unless it is corrupt.
  virtual int64_t IndexAt(const ShardRequest& request, int64_t place) const;
  // For people.
  virtual std::string NameOf(int64_t index) const { return absl::StrCat("sample ", index); }
  // In the samples at the places of a whole batch, if they are text.
  virtual int64_t TokensAt(const ShardRequest& /*request*/) const { return 0; }

  // The corrupt samples that have been met, and a way to add those that other workers have.
  std::set<int64_t> skipped() const;
  bool HasSkipped(int64_t index) const;
  void AddSkipped(int64_t index) const;

 protected:
  // An Output with room for the microbatch.
  struct Target {
    std::span<float> memory;
    Scratch& scratch;
  };

  Collator(const v1::DataSpec& spec, Split split, int64_t size, ops::Schema schema,
           ops::Lengths longest = {});

  std::vector<int64_t> IndicesAt(const ShardRequest& request, Range places) const;

  // What the request's batch is padded to.
  virtual ops::Lengths LengthsOf(const ShardRequest& /*request*/) const { return {}; }
  // The fields that the data set holds, which come first; and then any that follow from those.
  virtual size_t stored_fields() const { return schema_.size(); }
  virtual absl::Status Load(const ShardRequest& request, const ops::MicrobatchLayout& layout,
                            const Target& target) const = 0;
  // As Load, but it may code one field, which then leaves a gap before the next.
  virtual absl::StatusOr<ops::ByteCoding> LoadCoded(const ShardRequest& request,
                                                    const ops::MicrobatchLayout& layout,
                                                    const Target& target) const;
  virtual absl::Status Finish(const ShardRequest& /*request*/,
                              const ops::MicrobatchLayout& /*layout*/,
                              const Target& /*target*/) const {
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::string> Draw(const ShardRequest& request, const std::stop_token& stop) const;

  const bool shuffles_;
  const bool needs_feed_;
  const int64_t size_;
  const ops::Schema schema_;
  const ops::Lengths longest_;
  std::shared_ptr<Feed> feed_;

  mutable std::mutex mutex_;
  mutable std::set<int64_t> skipped_;
};

}  // namespace lockstep::data
