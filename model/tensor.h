#pragma once

#include <stdexcept>
#include <string>

#include <absl/strings/str_cat.h>

#include "model/layout.h"

namespace lockstep::model {

class Network;
using ops::Shape;

// What an architecture handles: a tensor with PyTorch's axes, of which the first is the samples'.
// It is a view. Its elements move only when an operator needs them in another order.
struct Tensor {
  int rank() const { return static_cast<int>(shape.size()); }
  // Negative axes count from the end.
  int64_t operator[](int axis) const { return shape[axis < 0 ? axis + rank() : axis]; }
  int64_t elements() const { return ops::Elements(shape); }

  Network* network = nullptr;
  Shape shape;
  // Of a value of the graph, or of a declared tensor in PyTorch's order.
  Layout layout;
  int source = 0;
  bool is_declared = false;
  // The step of the export trace that gave it.
  int step = 0;
};

// Thrown while an architecture is built, so that one reads like its paper's table. It never leaves
// this folder: whoever starts the building turns it into a status.
class ShapeError : public std::runtime_error {
 public:
  template <class... Parts>
  explicit ShapeError(std::string_view first, const Parts&... rest)
      : std::runtime_error(absl::StrCat(first, rest...)) {}
};

template <class... Parts>
void Require(bool fits, const Parts&... otherwise) {
  if (!fits) throw ShapeError("", otherwise...);
}

// Puts "where: " before the message of any ShapeError from body().
template <class Body>
auto Within(std::string_view where, const Body& body) try {
  return body();
} catch (const ShapeError& error) {
  throw ShapeError(where, ": ", error.what());
}

}  // namespace lockstep::model
