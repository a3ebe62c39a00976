#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/layout.h"

namespace lockstep::model {

// A named part of a model's flat state.
struct StateTensor {
  // PyTorch's.
  std::string name;
  ops::Shape shape;
  // False for running statistics, and for all that is frozen.
  bool trained = true;
  // It starts uniform within `spread` of `centre`.
  float centre = 0;
  float spread = 0;
  // Or normal, with `spread` as its standard deviation.
  bool normal = false;
  // Its shape depends on the number of classes.
  bool in_head = false;
  // Starting weights may lack it, as they do an adapter or a head for a new task.
  bool may_be_new = false;
  // No step changes it.
  bool frozen = false;
  // It is frozen under LoRA. It is then read from the starting weights, and is never saved.
  bool in_base = false;
  // If not 0, it is a hidden layer's weight, and is stored as a matrix of this many rows.
  int64_t rows = 0;
  // Stored as an FP8 level says.
  bool packed = false;
  // It is stored as its first reader wants it: this walk over the elements in PyTorch's order.
  Layout order;
  // Of two tensors, the forward pass first reads the one with the lower number.
  int first_read = 0;
  // In floats, and set by the model. The room includes the padding that follows it.
  int64_t offset = 0;
  int64_t room = 0;

  // Runs of about a megabyte that cover its room, counted from its start. Each has the same
  // elements in the stored order as in PyTorch's.
  std::vector<Range> Pieces() const;
};

// Part of PyTorch's state dict, but settled by the architecture. It is written out, and never read.
struct FixedTensor {
  std::string name;
  ops::Shape shape;
  // One of the two.
  std::vector<int64_t> integers;
  std::vector<float> floats;
};

}  // namespace lockstep::model
