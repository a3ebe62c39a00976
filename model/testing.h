#pragma once

#include <string>
#include <vector>

#include "model/weights.h"

// A small model's whole state on the host.
namespace lockstep::model {

inline std::vector<float> InitialState(const Program& model, uint64_t seed) {
  std::vector<float> state(model.saved_floats());
  StartingWeights(model, seed).LoadAll(WriterOf(state)).IgnoreError();
  return state;
}

inline absl::StatusOr<std::vector<float>> StateIn(const Program& model, std::string_view file) {
  ASSIGN_OR_RETURN(StoredTensors stored, ParseSafetensors(file));
  std::vector<float> state(model.saved_floats());
  RETURN_IF_ERROR(StartingWeights(model, 0, std::move(stored)).LoadAll(WriterOf(state)).status());
  return state;
}

inline ByteSink AppendingTo(std::string& text) {
  return [&text](std::string_view bytes) {
    text += bytes;
    return absl::OkStatus();
  };
}

inline absl::StatusOr<std::string> FileOf(const Program& model, const std::vector<float>& state,
                                          const BatchCounts& counts = {}) {
  std::string file;
  RETURN_IF_ERROR(WriteSafetensors(SourcesOf(ExportedTensors(model, counts, ReaderOf(state))), {},
                                   AppendingTo(file)));
  return file;
}

}  // namespace lockstep::model
