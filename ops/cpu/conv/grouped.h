#pragma once

#include <array>

#include "ops/cpu/runtime/kernel.h"

// A grouped convolution runs as plain ones over bands of its channels. Groups that are too narrow
// to fill a vector share a band, with zeros for the weights between them.

namespace lockstep::ops::cpu {

// The plain convolution of one band. Without groups, that is `whole`.
Geometry BandOf(const Geometry& whole);

// What an operand is shaped like.
enum class ConvOperand : uint8_t { kInput, kOutput, kWeight };

// `operands` are the two inputs and the output of `band`, a kernel for BandOf(whole).
Built InGroups(const Geometry& whole, std::array<ConvOperand, 3> operands, Built band);

}  // namespace lockstep::ops::cpu
