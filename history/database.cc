#include "history/database.h"

#include <linux/magic.h>
#include <sqlite3.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <utility>

namespace lockstep::history {
namespace {

// WAL needs memory that all of a database's users share, which a network file system cannot give.
// Any file system that is not known to be local may be one.
bool IsOnLocalDisk(const Path& file) {
  constexpr uint32_t kZfs = 0x2FC12FC1;
  constexpr uint32_t kXfs = 0x58465342;
  constexpr auto kLocal =
      std::to_array<uint32_t>({EXT4_SUPER_MAGIC, kXfs, BTRFS_SUPER_MAGIC, kZfs, F2FS_SUPER_MAGIC,
                               TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC});
  struct statfs about = {};
  return statfs(RealPath(file).parent_path().c_str(), &about) == 0 &&
         std::ranges::count(kLocal, static_cast<uint32_t>(about.f_type)) > 0;
}

}  // namespace

int64_t Database::Row::Integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string_view Database::Row::Bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

Database::Database(sqlite3* handle, Path path)
    : handle_(handle, sqlite3_close), path_(std::move(path)) {}

absl::StatusOr<Database> Database::Open(const Path& path, bool durable) {
  sqlite3* handle = nullptr;
  const int code = sqlite3_open(path.c_str(), &handle);
  Database database(handle, path);
  if (code != SQLITE_OK) return database.LastError();
  const bool is_local = IsOnLocalDisk(path);
  // Without WAL, readers and writers wait for each other.
  sqlite3_busy_timeout(handle, durable && is_local ? 2000 : 20'000);
  RETURN_IF_ERROR(
      database.Run(is_local ? "PRAGMA journal_mode = WAL" : "PRAGMA journal_mode = DELETE"));
  RETURN_IF_ERROR(
      database.Run(durable ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL"));
  return database;
}

absl::Status Database::LastError() const {
  return absl::InternalError(absl::StrCat(path_.string(), ": ", sqlite3_errmsg(handle_.get())));
}

absl::Status Database::Run(std::string_view sql, std::initializer_list<Parameter> parameters,
                           const std::function<absl::Status(const Row&)>& on_row) const {
  sqlite3_stmt* raw = nullptr;
  if (sqlite3_prepare_v2(handle_.get(), sql.data(), static_cast<int>(sql.size()), &raw, nullptr) !=
      SQLITE_OK) {
    return LastError();
  }
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(raw, sqlite3_finalize);
  int index = 0;
  for (const Parameter& parameter : parameters) {
    if (const auto* bytes = std::get_if<std::string_view>(&parameter)) {
      sqlite3_bind_blob64(raw, ++index, bytes->data(), bytes->size(), SQLITE_STATIC);
    } else {
      sqlite3_bind_int64(raw, ++index, std::get<int64_t>(parameter));
    }
  }
  for (int code = sqlite3_step(raw); code != SQLITE_DONE; code = sqlite3_step(raw)) {
    if (code != SQLITE_ROW) return LastError();
    if (!on_row) continue;
    RETURN_IF_ERROR(on_row(Row(raw)));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Database::Integer(std::string_view sql,
                                          std::initializer_list<Parameter> parameters) const {
  int64_t value = 0;
  RETURN_IF_ERROR(Run(sql, parameters, [&](const Row& row) {
    value = row.Integer(0);
    return absl::OkStatus();
  }));
  return value;
}

absl::Status Database::Transaction(const std::function<absl::Status()>& body) const {
  RETURN_IF_ERROR(Run("BEGIN IMMEDIATE"));
  absl::Status status = body();
  if (status.ok()) status = Run("COMMIT");
  if (!status.ok()) Run("ROLLBACK").IgnoreError();
  return status;
}

}  // namespace lockstep::history
