#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/file_bytes.h"
#include "model/weights.h"

namespace lockstep::train {

// For each of a program's tensors, the type in which it is kept if it is of LoRA's base.
using BaseTypes = std::vector<ops::DType>;

// By model.frozen_precision, or else as they are in their file.
BaseTypes BaseTypesOf(const v1::JobSpec& spec, const model::Program& program,
                      const model::StartingWeights& weights);
int64_t BaseBytes(const model::Program& program, const BaseTypes& types);

// One for each of its rows. It must outlive them.
std::vector<model::TensorReader> MomentReaders(const ops::Optimizer& optimizer);

// A program's tensors on a device: the flat state, and LoRA's base beside it.
class ModelState {
 public:
  // The program and the back end must outlive it.
  static absl::StatusOr<std::unique_ptr<ModelState>> Create(const model::Program& program,
                                                            ops::Backend& backend, BaseTypes types);

  // Before anything is run. On the host, a tensor that `file` has just as it is kept is read there.
  absl::Status LoadBase(const model::StartingWeights& weights, const FileBytes& file);

  ops::FlatBuffer flat() const { return {flat_->address(), program_.state_layout()}; }
  std::span<const ops::Address> base() const { return base_; }
  const BaseTypes& base_types() const { return types_; }

  model::TensorReader reader() const { return std::bind_front(&ModelState::Read, this); }
  // Not for the base.
  model::TensorWriter writer() const;

 private:
  ModelState(const model::Program& program, ops::Backend& backend, BaseTypes types)
      : program_(program), backend_(backend), types_(std::move(types)), base_(types_.size()) {}

  absl::Status Read(const model::StateTensor& tensor, int64_t begin, std::span<float> to) const;

  const model::Program& program_;
  ops::Backend& backend_;
  const BaseTypes types_;
  std::unique_ptr<ops::Buffer> flat_;
  std::vector<ops::Address> base_;
  // What those point into.
  FileBytes file_;
  std::unique_ptr<ops::Buffer> converted_;
};

}  // namespace lockstep::train
