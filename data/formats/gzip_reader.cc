#include "data/formats/gzip_reader.h"

#include <fcntl.h>
#include <zlib.h>

#include <utility>

namespace lockstep::data {

GzipReader::GzipReader(gzFile_s* file, Path path) : file_(file, gzclose), path_(std::move(path)) {}

absl::StatusOr<GzipReader> GzipReader::Open(const Path& path) {
  const absl::StatusOr<Descriptor> descriptor = OpenForReading(path);
  RETURN_IF_ERROR(AsBadInput(descriptor.status()));
  gzFile file = gzdopen(fcntl(descriptor->get(), F_DUPFD_CLOEXEC, 0), "rb");
  if (file == nullptr) return ErrnoStatus(path.string());
  gzbuffer(file, 1 << 17);
  return GzipReader(file, path);
}

absl::StatusOr<int64_t> GzipReader::Read(std::span<uint8_t> buffer) {
  const size_t count = gzfread(buffer.data(), 1, buffer.size(), file_.get());
  int code = Z_OK;
  gzerror(file_.get(), &code);
  if (code == Z_OK) return static_cast<int64_t>(count);
  if (code == Z_ERRNO) return AsBadInput(ErrnoStatus(path_.string()));
  return BadInput(path_.string(), code == Z_BUF_ERROR
                                      ? ": is truncated: its gzip stream stops short"
                                      : ": is damaged: its gzip stream does not decode");
}

}  // namespace lockstep::data
