#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <variant>
#include <vector>

#include "base/file.h"

struct sqlite3;
struct sqlite3_stmt;

namespace lockstep::history {

// A SQLite file. Errors name it. Not thread-safe.
class Database {
 public:
  // Bytes are bound as blobs.
  using Parameter = std::variant<int64_t, std::string_view>;

  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    int64_t Integer(int column) const;
    std::string_view Bytes(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  // A transaction that is not `durable` may be lost with the power, though never in part.
  static absl::StatusOr<Database> Open(const Path& path, bool durable = true);

  // Runs one statement.
  absl::Status Run(std::string_view sql, std::initializer_list<Parameter> parameters = {},
                   const std::function<absl::Status(const Row&)>& on_row = nullptr) const;
  // The first column of the last row, or 0 if there is none.
  absl::StatusOr<int64_t> Integer(std::string_view sql,
                                  std::initializer_list<Parameter> parameters = {}) const;

  // The first column of each row, as a protobuf message.
  template <class Message>
  absl::StatusOr<std::vector<Message>> Select(std::string_view sql,
                                              std::initializer_list<Parameter> parameters) const {
    std::vector<Message> messages;
    RETURN_IF_ERROR(Run(sql, parameters, [&](const Row& row) {
      return messages.emplace_back().ParseFromString(row.Bytes(0)) ? absl::OkStatus() : Damaged();
    }));
    return messages;
  }
  absl::Status Damaged() const {
    return absl::DataLossError(path_.string() + ": holds a damaged record");
  }

  // All that `body` does is on disk when this returns OK, and otherwise none of it is.
  absl::Status Transaction(const std::function<absl::Status()>& body) const;

  const Path& path() const { return path_; }

 private:
  Database(sqlite3* handle, Path path);

  absl::Status LastError() const;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
  Path path_;
};

}  // namespace lockstep::history
