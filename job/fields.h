#pragma once

#include <string>
#include <string_view>

#include <google/protobuf/message.h>

#include "base/status.h"
#include "lockstep/v1/rule.pb.h"

// Reflection over the JobSpec messages. An error about a job starts with the path of the field at
// fault, as in "model.layers.2.linear: ...", and whoever has the file turns that into a line.

namespace lockstep::job {

using Message = google::protobuf::Message;
using Field = google::protobuf::FieldDescriptor;
using MessageType = google::protobuf::Descriptor;

// As YAML 1.1 spells it.
absl::StatusOr<bool> ParseBool(std::string_view text);

const v1::FieldRule& RuleOf(const Field& field);

// Whether it is set, or for a list, not empty.
bool Has(const Message& message, const Field& field);

// Whether it is a list of the one item that `[]` stands for.
bool IsEmptyList(const Message& message, const Field& field);

// Whether it is set, and not to false.
bool IsOn(const Message& message, const Field& field);

// Whether the message's `kind` is one that `field` is for.
bool Applies(const Message& message, const Field& field);

// Whatever its letter case and separators, or by an alias. Null if there is none.
const Field* FindField(const MessageType& type, std::string_view key);

std::string Child(std::string_view path, std::string_view key);

// A field's value, or the `index`th of a list, as a job file would have it, but without quotes.
std::string ScalarText(const Message& message, const Field& field, int index);

// Sets the field from `text`, or adds to it if it is a list.
absl::Status AssignScalar(std::string_view text, const Field& field, Message& message);

}  // namespace lockstep::job
