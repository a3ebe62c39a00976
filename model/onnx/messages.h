#pragma once

// As the library was built.
#define ONNX_NAMESPACE onnx
#define ONNX_ML 1
#include <onnx/onnx_pb.h>

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "model/onnx/program.h"

// What works on ONNX's own messages. Anything may throw a ShapeError.
namespace lockstep::model::onnx {

using ::onnx::AttributeProto;
using ::onnx::GraphProto;
using ::onnx::ModelProto;
using ::onnx::NodeProto;
using ::onnx::TensorProto;

// In a model's metadata, names of initializers, one a line. With the first, nothing is guessed:
// those are the model's state, and the others are constants.
inline constexpr char kStateKey[] = "lockstep.state";
inline constexpr char kFrozenKey[] = "lockstep.frozen";
// Initializers that a file of weights is to have, even if they are constants or nothing reads them.
inline constexpr char kKeptKey[] = "lockstep.kept";
// On each line a tied tensor's further name, a tab, and its initializer.
inline constexpr char kAliasesKey[] = "lockstep.aliases";

std::vector<std::string> LinesUnder(const ModelProto& model, std::string_view key);

bool IsStandardDomain(std::string_view domain);
// The version of the standard operator set, or 0.
int64_t OpsetOf(const ModelProto& model);

// So that each comes after those that it reads from. Nodes that are in order stay so.
void SortNodes(GraphProto& graph);

// Whether it looks exported for inference from a model that had BatchNorm layers.
bool HasFoldedBatchNorm(const GraphProto& graph);

bool IsFloat(const TensorProto& tensor);

// External data must have been read in.
template <class T>
std::vector<T> ElementsOf(const TensorProto& tensor);

// Only from within `folder`, and without one not at all.
void ReadExternalData(TensorProto& tensor, const std::optional<Path>& folder);

// Unless the model has kStateKey, infers which initializers are weights and lists them there.
// Returns warnings.
std::vector<std::string> ChooseState(ModelProto& model);

// The initializers of the state need have no data.
OnnxModel ProgramOf(const ModelProto& model);

}  // namespace lockstep::model::onnx
