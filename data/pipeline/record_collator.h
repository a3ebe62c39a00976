#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "data/formats/records.h"
#include "data/pipeline/collator.h"

namespace lockstep::data {

// For samples with named fields: it pads all the shards of a batch alike.
class RecordCollator : public Collator {
 public:
  RecordCollator(const v1::DataSpec& spec, Split split, std::shared_ptr<const RecordSet> records)
      : Collator(spec, split, records->size(), records->schema(), records->longest()),
        records_(std::move(records)) {}

 protected:
  ops::Lengths LengthsOf(const ShardRequest& request) const override;
  absl::Status Load(const ShardRequest& request, const ops::MicrobatchLayout& layout,
                    const Target& target) const override;

 private:
  const std::shared_ptr<const RecordSet> records_;

  // The latest batch, as its epoch and places, and its lengths. Its other shards come next.
  mutable std::mutex latest_mutex_;
  mutable std::optional<std::pair<uint32_t, Range>> latest_;
  mutable ops::Lengths latest_lengths_{};
};

}  // namespace lockstep::data
