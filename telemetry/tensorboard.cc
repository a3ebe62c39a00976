#include "telemetry/tensorboard.h"

#include <fcntl.h>
#include <unistd.h>

#include <bit>
#include <cmath>
#include <map>

#include <absl/crc/crc32c.h>
#include <absl/strings/numbers.h>

#include "tensorboard/event.pb.h"

namespace lockstep::telemetry {
namespace {

using tensorboard::Event;

template <class Number>
std::string_view BytesOf(const Number& number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

// A TFRecord is a length and a payload, each followed by its masked CRC-32C.
void AddRecord(const Event& event, std::string& records) {
  const std::string payload = event.SerializeAsString();
  const uint64_t length = payload.size();
  for (const std::string_view part : {BytesOf(length), std::string_view(payload)}) {
    const uint32_t masked =
        std::rotr(static_cast<uint32_t>(absl::ComputeCrc32c(part)), 15) + 0xA282EAD8;
    absl::StrAppend(&records, part, BytesOf(masked));
  }
}

Event EventAt(double time, int64_t step) {
  Event event;
  event.set_wall_time(time);
  event.set_step(step);
  return event;
}

void AddScalars(Event event, const std::map<std::string, double>& scalars, std::string& records) {
  for (const auto& [tag, value] : scalars) {
    tensorboard::Entry& entry = *event.mutable_summary()->add_value();
    entry.set_tag(tag);
    entry.set_simple_value(static_cast<float>(value));
  }
  AddRecord(event, records);
}

Event Hyperparameters(double time, std::span<const EventFile::Setting> settings) {
  Event event = EventAt(time, 0);
  tensorboard::Entry& entry = *event.mutable_summary()->add_value();
  entry.set_tag("_hparams_/session_start_info");
  tensorboard::PluginData& plugin = *entry.mutable_metadata()->mutable_plugin_data();
  plugin.set_plugin_name("hparams");
  auto& values = *plugin.mutable_content()->mutable_session_start_info()->mutable_hparams();
  for (const auto& [key, text] : settings) {
    if (double number = 0; absl::SimpleAtod(text, &number) && std::abs(number) < 0x1p53) {
      values[key].set_number_value(number);
    } else {
      values[key].set_string_value(text);
    }
  }
  return event;
}

}  // namespace

absl::StatusOr<EventFile> EventFile::Create(const Path& path, double time,
                                            std::span<const Setting> settings) {
  RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  EventFile file(
      Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666)));
  if (file.file_.get() < 0) return ErrnoStatus(path.string());
  std::string records;
  Event version = EventAt(time, 0);
  version.set_file_version("brain.Event:2");
  AddRecord(version, records);
  AddRecord(Hyperparameters(time, settings), records);
  RETURN_IF_ERROR(At(path.string(), file.Append(records)));
  return file;
}

absl::Status EventFile::Append(std::string_view records) {
  absl::Status status = file_.WriteAll(records);
  // A reader would stop for good at half a record.
  if (!status.ok() && ftruncate(file_.get(), size_) != 0) file_ = Descriptor();
  if (status.ok()) size_ += std::ssize(records);
  return status;
}

absl::Status EventFile::Add(
    const v1::Curve& curve,
    const google::protobuf::RepeatedPtrField<v1::EvaluationPoint>& evaluations) {
  std::string records;
  if (!started_ && !curve.steps().empty()) {
    Event start = EventAt(curve.times(0), curve.steps(0));
    start.mutable_session_log()->set_status(1);
    AddRecord(start, records);
  }
  for (int i = 0; i < curve.steps_size(); ++i) {
    std::map<std::string, double> scalars = {{"train/loss", curve.loss(i)},
                                             {"train/learning_rate", curve.learning_rate(i)}};
    for (const auto& [name, series] : curve.metrics()) {
      if (i < series.values_size()) scalars["train/" + name] = series.values(i);
    }
    AddScalars(EventAt(curve.times(i), curve.steps(i)), scalars, records);
  }
  for (const v1::EvaluationPoint& point : evaluations) {
    std::map<std::string, double> scalars = {{"epoch", point.epoch()},
                                             {"eval/loss", point.eval().loss()}};
    for (const auto& [name, value] : point.eval().metrics()) scalars["eval/" + name] = value;
    AddScalars(EventAt(point.time(), point.steps()), scalars, records);
  }
  RETURN_IF_ERROR(Append(records));
  started_ |= !curve.steps().empty();
  return absl::OkStatus();
}

}  // namespace lockstep::telemetry
