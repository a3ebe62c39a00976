#pragma once

#include <memory>
#include <vector>

#include "lockstep/v1/program.pb.h"
#include "model/network.h"

// A captured graph may come from any client, so nothing in it is trusted: whatever does not fit
// throws a ShapeError.
namespace lockstep::model::captured {

// A constant's elements, as floats or as the bits of int32.
using Words = std::shared_ptr<const std::vector<float>>;

// What a graph's nodes can read, other than earlier nodes.
struct Sources {
  Network& network;
  const v1::CapturedProgram& program;
  const std::vector<Words>& constants;
  ops::ShardShape shard;
  std::vector<Tensor> inputs;
  std::vector<Tensor> state;
};

// Adds the wanted nodes, and all that they depend on, to the network.
std::vector<Tensor> Interpret(const Sources& sources, const v1::CapturedGraph& graph,
                              const std::vector<int>& wanted);

// Returns the shape. Throws unless it has up to 16 axes, all positive, and under 2^31 elements.
Shape CheckedShape(Shape shape);

}  // namespace lockstep::model::captured
