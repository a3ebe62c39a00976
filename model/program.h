#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/imported.h"
#include "model/state_layout.h"
#include "model/task.h"

namespace lockstep::model {

// What every front end produces, and all that training knows of a model: named inputs, a state, and
// graphs that end in a loss and named metrics.
class Program : public StateLayout {
 public:
  struct Source {
    std::shared_ptr<const Task> task;
    // Of the job, for messages.
    std::string field;
    // May be null.
    std::shared_ptr<const Imported> imported;
    // The module that weights for other classes may differ in, or "".
    std::string head;
    // If set, it gives the model's name for a tensor of a published file, or "" for one that has no
    // part in it.
    std::function<std::string(const std::string&)> own_name;
  };

  // The graph of a shard's part of a Task::Cut. Its result has the sums, and then the rows.
  struct FirstPass {
    static int64_t RowsOffset(int64_t sums) { return RoundUp(sums * 4, ops::kAlignment); }

    Graph graph;
    int64_t sums = 0;
    int64_t row_width = 0;
  };

  // In evaluation, a shard's result is a matrix of Task::Results::metrics, and then its outputs.
  struct EvalLayout {
    int64_t rows;
    int64_t columns;
    int64_t outputs_offset;
    int64_t bytes;
  };

  // From some tokens to the next one's logits, with the earlier ones in a cache.
  struct Decoding {
    Graph graph;
    // The logits lie this far into the result, which moves along by a row for each earlier token.
    int64_t cache_bytes = 0;
    int64_t row_bytes = 0;
    int64_t vocabulary = 0;
  };

  // Errors name the field of the job that is at fault.
  static absl::StatusOr<Program> Create(const v1::JobSpec& spec, Source source);

  const Task& task() const { return *source_.task; }
  const std::shared_ptr<const Imported>& imported() const { return source_.imported; }
  const std::string& head() const { return source_.head; }
  const auto& own_name() const { return source_.own_name; }
  const std::vector<FixedTensor>& fixed_tensors() const { return fixed_; }
  // Of training. Evaluation may need fewer of the last fields.
  const ops::Schema& schema() const { return schema_; }
  // Of the model's head, such as a classifier's classes; or 0.
  int64_t output_width() const { return output_width_; }
  // Of each sample's outputs in evaluation.
  int64_t row_width() const { return row_width_; }
  EvalLayout EvalLayoutFor(int64_t samples) const;

  // From a microbatch to that shard's contribution, or to its result in evaluation.
  absl::StatusOr<Graph> BuildGraph(Mode mode, const ops::ShardShape& shard) const;
  absl::StatusOr<FirstPass> BuildFirstPass(Mode mode, const ops::ShardShape& shard) const;
  absl::StatusOr<Decoding> BuildDecoding(int32_t tokens, int64_t cache_tokens) const;

  // What evaluation does, from channels-first images or a table's features to the model's outputs.
  absl::StatusOr<ExportTrace> TraceForExport(int64_t samples) const;

 private:
  Program() = default;

  Network::Options OptionsFor(Mode mode, const ops::ShardShape& shard) const;
  // Learns what the state is, from one forward pass.
  void DiscoverState(const v1::JobSpec& spec);
  void PlaceState(const Network& network, Graph& graph) const;
  void AddBackward(const Network& network, Task::Results results, Graph& graph) const;

  Source source_;
  Patterns frozen_;
  std::optional<v1::Lora> lora_;
  std::vector<FixedTensor> fixed_;
  ops::Schema schema_;
  int64_t output_width_ = 0;
  int64_t row_width_ = 0;
};

}  // namespace lockstep::model
