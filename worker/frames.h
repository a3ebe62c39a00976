#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <string>

#include <google/protobuf/message_lite.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"

// How a worker and its trainer talk over their socket: messages, each after its size in four bytes.

namespace lockstep::worker {

// In the folder that they share. A trainer starts from the first of these three that is there.
inline constexpr char kOwnCheckpointFile[] = "own.checkpoint";
inline constexpr char kSubmittedCheckpointFile[] = "submitted.checkpoint";
inline constexpr char kStartWeightsFile[] = "start.safetensors";

inline constexpr char kFinalWeightsFile[] = "model.safetensors";

inline std::string Frame(const google::protobuf::MessageLite& message) {
  const auto size = static_cast<uint32_t>(message.ByteSizeLong());
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) +
         message.SerializeAsString();
}

// Moves the first frame of `received` into `message`, if all of it is there.
inline bool TakeFrame(std::string& received, google::protobuf::MessageLite& message) {
  uint32_t size = 0;
  if (received.size() < sizeof size) return false;
  std::memcpy(&size, received.data(), sizeof size);
  if (received.size() - sizeof size < size) return false;
  const bool parsed = message.ParseFromString(std::string_view(received).substr(sizeof size, size));
  received.erase(0, sizeof size + size);
  return parsed;
}

// Waits for the next frame. `received` keeps what came after it.
inline bool ReadFrame(const Descriptor& channel, std::string& received,
                      google::protobuf::MessageLite& message) {
  while (!TakeFrame(received, message)) {
    const std::string bytes = channel.Read(1 << 16).value_or("");
    if (bytes.empty()) return false;
    received += bytes;
  }
  return true;
}

// The one frame of a child that does one thing. An error's message goes on from "the process".
template <class Message>
absl::StatusOr<Message> AwaitAnswer(ChildProcess& child, Duration timeout,
                                    const std::function<bool()>& cancelled) {
  Message answer;
  const Instant deadline = Now() + timeout;
  for (std::string received; !TakeFrame(received, answer);) {
    if (cancelled() || Now() > deadline) {
      return absl::DeadlineExceededError("did not end within " + FormatSeconds(Seconds(timeout)));
    }
    const absl::StatusOr<std::string> bytes = child.Read(std::chrono::milliseconds(100));
    if (!bytes.ok())
      return absl::AbortedError(child.Wait(std::chrono::seconds(1)).value_or("failed"));
    received += *bytes;
  }
  return answer;
}

// A child's end of the socket. What a library prints then goes to standard error, not among frames.
inline absl::StatusOr<Descriptor> TakeOverChannel() {
  if (isatty(STDIN_FILENO) != 0) return BadInput("this is started by a worker, not by hand");
  dup2(STDERR_FILENO, STDOUT_FILENO);
  return Descriptor(dup(STDIN_FILENO));
}

}  // namespace lockstep::worker
