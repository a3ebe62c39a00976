#include "train/checkpoint/writer.h"

#include <algorithm>
#include <map>
#include <utility>

#include <absl/crc/crc32c.h>
#include <google/protobuf/json/json.h>
#include <nlohmann/json.hpp>

#include "base/file_parts.h"
#include "base/sha256.h"
#include "job/recipe.h"
#include "train/checkpoint/format.h"
#include "train/execute/gather.h"

namespace lockstep::train {
namespace {

// A checkpoint's file, as runs of bytes that any worker can write alone.
class CheckpointFile {
 public:
  struct Run {
    const std::string* tensor;
    // Counted from the end of the header.
    Range bytes;
    int writer;
    std::function<absl::Status(const ByteSink&)> write;
  };

  CheckpointFile(const model::Program& program, const CheckpointContents& contents, int64_t writers)
      : program_(program), manifest_(contents.manifest) {
    std::map<std::string, model::ExportedTensor> all =
        ExportedTensors(program, contents.counts, contents.weights);
    std::map<std::string, size_t> rows;
    for (const model::StateTensor& tensor : program.tensors()) {
      for (size_t row = 0; tensor.trained && row < contents.moments.size(); ++row) {
        const std::string name = MomentName(tensor, row, job::UpdateRuleOf(manifest_.spec()));
        all[name] = {{"F32", tensor.shape}, &tensor};
        rows[name] = row;
      }
    }
    tensors_ = SourcesOf(all);
    const ops::Partition partition = program.PartitionAmong(writers);
    int64_t end = 0;
    const model::SafetensorsLayout layout(tensors_, {});
    for (const std::string& name : layout.order) {
      const auto add = [&](int64_t size, int64_t writer,
                           std::function<absl::Status(const ByteSink&)> write) {
        runs_.push_back({&tensors_.find(name)->first,
                         {end, end + size},
                         static_cast<int>(writer),
                         std::move(write)});
        end += size;
      };
      const model::TensorSource& source = all.at(name).source;
      const model::StateTensor* tensor = all.at(name).tensor;
      if (tensor == nullptr) add(BytesOf(source), 0, source.write);
      const bool is_moment = rows.contains(name);
      const model::TensorReader* reader =
          is_moment ? &contents.moments[rows[name]] : &contents.weights;
      for (const Range piece : tensor != nullptr ? tensor->Pieces() : std::vector<Range>()) {
        const int64_t first = tensor->offset + piece.begin;
        add(4 * Overlap(piece, {0, ops::Elements(tensor->shape)}).size(),
            tensor->trained ? partition.Cut({first, first + 1})[0].owner
                            : std::ssize(runs_) % writers,
            [=](const ByteSink& sink) {
              return ExportPiece(*tensor, piece,
                                 is_moment ? model::NonFinite::kAllow : model::NonFinite::kRefuse,
                                 *reader, sink);
            });
      }
    }
  }

  // Calls begin(bytes) before each of a writer's runs, and returns their CRCs.
  absl::StatusOr<std::vector<double>> Write(int64_t writer, const PendingFile& file,
                                            const std::function<absl::Status(Range)>& begin) const {
    std::vector<double> crcs;
    for (const Run& run : runs_) {
      if (run.writer != writer) continue;
      RETURN_IF_ERROR(begin(run.bytes));
      absl::crc32c_t crc{0};
      RETURN_IF_ERROR(run.write([&](std::string_view bytes) {
        crc = absl::ExtendCrc32c(crc, bytes);
        return file.Append(bytes);
      }));
      crcs.push_back(static_cast<uint32_t>(crc));
    }
    return crcs;
  }

  // From each writer's CRCs. Without any it is only as long as it will be.
  absl::StatusOr<std::string> Header(const std::vector<std::vector<double>>& crcs = {}) const {
    std::map<std::string, absl::crc32c_t> whole;
    std::vector<size_t> taken(crcs.size());
    for (const Run& run : std::span(runs_).first(crcs.empty() ? 0 : runs_.size())) {
      const absl::crc32c_t own{static_cast<uint32_t>(crcs[run.writer].at(taken[run.writer]++))};
      absl::crc32c_t& crc = whole.try_emplace(*run.tensor, 0).first->second;
      crc = absl::ConcatCrc32c(crc, own, run.bytes.size());
    }
    std::string json;
    RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(
        manifest_, &json, {.preserve_proto_field_names = true}));
    model::Metadata metadata = model::MetadataOf(program_, manifest_.start_weights_sha256());
    metadata[kVersionKey] = absl::StrCat(kCheckpointFormat);
    // It sorts the metrics, so that the same state gives the same file.
    metadata[kManifestKey] = nlohmann::json::parse(json).dump();
    metadata[kChecksumKey] =
        Checksum(metadata, tensors_, [&](const std::string& name, const ByteSink& sink) {
          sink(absl::StrCat(static_cast<uint32_t>(whole.try_emplace(name, 0).first->second)))
              .IgnoreError();
        });
    return model::SafetensorsLayout(tensors_, metadata).header;
  }

 private:
  const model::Program& program_;
  const v1::Manifest& manifest_;
  model::TensorSources tensors_;
  std::vector<Run> runs_;
};

// Whether all workers' statuses are OK.
absl::StatusOr<bool> AllSucceeded(const absl::Status& own, const RankInfo& rank_info,
                                  sync::ControlChannel& channel) {
  ASSIGN_OR_RETURN(const std::vector<double> all,
                   channel.Gather({{own.ok() ? 1. : 0.}}, rank_info.workers));
  return std::ranges::min(all) == 1;
}

}  // namespace

absl::Status WriteCheckpoint(const model::Program& program, const CheckpointContents& contents,
                             const Path& file) {
  const CheckpointFile checkpoint(program, contents, 1);
  ASSIGN_OR_RETURN(PendingFile pending, PendingFile::In(file.parent_path()));
  ASSIGN_OR_RETURN(std::string header, checkpoint.Header());
  RETURN_IF_ERROR(pending.Append(header));
  ASSIGN_OR_RETURN(const auto crcs,
                   checkpoint.Write(0, pending, [](Range) { return absl::OkStatus(); }));
  ASSIGN_OR_RETURN(header, checkpoint.Header({crcs}));
  RETURN_IF_ERROR(pending.WriteAt(0, header));
  return pending.CommitUnsynced(file);
}

absl::StatusOr<WrittenPart> WriteCheckpointPart(const model::Program& program,
                                                const CheckpointContents& contents,
                                                const RankInfo& rank_info,
                                                sync::ControlChannel& channel, const Path& folder) {
  const CheckpointFile checkpoint(program, contents, rank_info.workers);
  const bool leads = rank_info.rank == 0;
  v1::Checkpoint listing = ListingOf(contents.manifest);
  listing.set_sha256(Sha256().Add(UnguessableId()).Finish());
  ASSIGN_OR_RETURN(
      const std::string agreed,
      sync::Broadcast(channel, rank_info.workers, leads ? listing.SerializeAsString() : ""));
  if (!listing.ParseFromString(agreed)) return absl::InternalError("the workers are out of step");
  const size_t own_header = leads ? checkpoint.Header().value_or("").size() : 0;
  ASSIGN_OR_RETURN(const std::vector<double> headers,
                   channel.Gather({{static_cast<double>(own_header)}}, rank_info.workers));

  absl::StatusOr<PendingFile> file = PendingFile::In(folder);
  const auto write = [&]() -> absl::StatusOr<std::vector<double>> {
    RETURN_IF_ERROR(file.status());
    RETURN_IF_ERROR(file->Append(PartPreamble(listing.sha256())));
    return checkpoint.Write(rank_info.rank, *file, [&](Range bytes) {
      return file->Append(RunPrefix(static_cast<int64_t>(headers[0]) + bytes.begin, bytes.size()));
    });
  };
  const absl::StatusOr<std::vector<double>> own = write();
  ASSIGN_OR_RETURN(const bool succeeded, AllSucceeded(own.status(), rank_info, channel));
  if (!succeeded) return WrittenPart{.status = own.status()};
  ASSIGN_OR_RETURN(const auto crcs, GatherLists(*own, rank_info, &channel));

  const std::string name = UnguessableId();
  const auto finish = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const std::string header, leads ? checkpoint.Header(crcs) : "");
    RETURN_IF_ERROR(file->Append(RunPrefix(0, std::ssize(header)) + header));
    return file->CommitUnsynced(folder / name);
  };
  const absl::Status finished = finish();
  const absl::StatusOr<bool> all_finished = AllSucceeded(finished, rank_info, channel);
  if (!all_finished.value_or(false)) {
    RemoveFile(folder / name);
    RETURN_IF_ERROR(all_finished.status());
    return WrittenPart{.status = finished};
  }
  for (int64_t rank = 0; rank < rank_info.workers; ++rank)
    listing.add_parts(rank == rank_info.rank ? name : "");
  return WrittenPart{std::move(listing)};
}

}  // namespace lockstep::train
