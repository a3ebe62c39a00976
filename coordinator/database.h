#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <variant>

#include "base/file.h"

struct sqlite3;
struct sqlite3_stmt;

namespace lockstep::coordinator {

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

  static absl::StatusOr<Database> Open(const Path& path);

  // Runs one statement.
  absl::Status Run(std::string_view sql, std::initializer_list<Parameter> parameters = {},
                   const std::function<absl::Status(const Row&)>& on_row = nullptr) const;
  // The first column of the last row, or 0 if there is none.
  absl::StatusOr<int64_t> Integer(std::string_view sql,
                                  std::initializer_list<Parameter> parameters = {}) const;

  // All that `body` does is on disk when this returns OK, and otherwise none of it is.
  absl::Status Transaction(const std::function<absl::Status()>& body) const;

  const Path& path() const { return path_; }

 private:
  Database(sqlite3* handle, Path path);

  absl::Status LastError() const;

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
  Path path_;
};

}  // namespace lockstep::coordinator
