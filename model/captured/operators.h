#pragma once

#include <iterator>
#include <string_view>
#include <vector>

#include "model/captured/interpreter.h"

namespace lockstep::model::captured {

template <class List>
const auto& Item(const List& list, int64_t index) {
  Require(0 <= index && index < std::ssize(list), "lacks operand ", index);
  return list[index];
}

// One node, with its operands worked out.
struct Call {
  const Sources& sources;
  std::vector<Tensor> inputs;
  std::vector<int64_t> integers;
  std::vector<float> numbers;
};

Tensor Run(std::string_view op, const Call& call);

}  // namespace lockstep::model::captured
