#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include <google/protobuf/message_lite.h>

// How a worker and its trainer talk over their socket: messages, each after its size in four bytes.

namespace lockstep::worker {

// In the folder that they share.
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

}  // namespace lockstep::worker
