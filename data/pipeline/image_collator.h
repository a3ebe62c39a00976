#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "data/pipeline/collator.h"

namespace lockstep::data {

// For labelled images: it transforms them, and may balance, mix and weigh them.
class ImageCollator : public Collator {
 public:
  // The data set and any `targets` must outlive it. `classes` are the model's.
  static absl::StatusOr<std::unique_ptr<Collator>> Create(const v1::JobSpec& spec, Split split,
                                                          const Dataset& dataset,
                                                          Transforms transforms, int64_t classes,
                                                          const Targets* targets = nullptr);

  int64_t IndexAt(const ShardRequest& request, int64_t place) const override;
  std::string NameOf(int64_t index) const override { return dataset_.NameOf(index); }

 protected:
  size_t stored_fields() const override { return 2; }
  absl::Status Load(const ShardRequest& request, const ops::MicrobatchLayout& layout,
                    const Target& target) const override;
  absl::StatusOr<ops::ByteCoding> LoadCoded(const ShardRequest& request,
                                            const ops::MicrobatchLayout& layout,
                                            const Target& target) const override;
  absl::Status Finish(const ShardRequest& request, const ops::MicrobatchLayout& layout,
                      const Target& target) const override;

 private:
  ImageCollator(const v1::JobSpec& spec, Split split, const Dataset& dataset, Transforms transforms,
                ops::Schema schema);

  absl::Status WeighClasses(int64_t classes);
  // Writes the label and any mask of the shard's sample number `within`. Its image stays in the
  // scratch, and is not yet normalised.
  absl::Status LoadSample(const ShardRequest& request, int64_t within,
                          const ops::MicrobatchLayout& layout, const Target& target) const;
  // Returns the index that took its place, if it is corrupt.
  absl::StatusOr<int64_t> LoadImage(int64_t index, const ShardRequest& request, int64_t within,
                                    Scratch& scratch) const;
  // Mixes each image with the one before it, and returns the share that is left of its own.
  double Mix(const ShardRequest& request, std::span<float> images, std::vector<float>& spare) const;
  void WriteTargets(const ShardRequest& request, std::span<const int32_t> labels, double own_share,
                    float* targets) const;

  // The same for multi_label and regression.
  void WriteRows(std::span<const int32_t> labels, double own_share, std::span<float> rows) const;

  const v1::DataSpec data_;
  const v1::LossSpec loss_;
  const Dataset& dataset_;
  const Transforms transforms_;
  const Targets* targets_ = nullptr;
  bool mixes_ = false;
  // Until an image shows otherwise, all are taken to have only the values of decoded bytes.
  mutable std::atomic<bool> has_levels_ = true;
  // Empty unless the microbatch has a weight for each class.
  std::vector<double> class_weights_;
  // Empty unless sampling is balanced. Classes without samples are left out.
  std::vector<std::vector<int32_t>> by_class_;
};

}  // namespace lockstep::data
