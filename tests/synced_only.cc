// Preloaded into a process, this notes in $SYNCED what POSIX promises to keep through a loss of
// power: as INODE.file a file's contents at its last sync, and as INODE.folder a folder's names.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace {

namespace fs = std::filesystem;

void Note(int descriptor, const fs::path& notes) {
  const fs::path source = "/proc/self/fd/" + std::to_string(descriptor);
  struct stat about{};
  if (fstat(descriptor, &about) != 0) return;
  const bool is_folder = S_ISDIR(about.st_mode);
  const std::string name = std::to_string(about.st_ino) + (is_folder ? ".folder" : ".file");
  {
    std::ofstream note(notes / "next");
    if (!is_folder) {
      // It stays open: closing it would drop SQLite's locks, and free the inode for another file.
      const int file = open(source.c_str(), O_RDONLY | O_CLOEXEC);
      std::string chunk(1 << 16, '\0');
      for (ssize_t count = 0; (count = read(file, chunk.data(), chunk.size())) > 0;)
        note.write(chunk.data(), count);
    } else {
      for (const fs::directory_entry& entry : fs::directory_iterator(source)) {
        if (stat(entry.path().c_str(), &about) != 0) continue;
        note << about.st_ino << (S_ISDIR(about.st_mode) ? ".folder " : ".file ")
             << entry.path().filename().string() << '\n';
      }
    }
  }
  fs::rename(notes / "next", notes / name);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int fsync(int descriptor) {
  const char* notes = std::getenv("SYNCED");
  // Several processes may sync one folder.
  const int lock = open(notes, O_RDONLY | O_CLOEXEC);
  flock(lock, LOCK_EX);
  Note(descriptor, notes);
  flock(lock, LOCK_UN);
  close(lock);
  return static_cast<int>(syscall(SYS_fsync, descriptor));
}

extern "C" int fdatasync(int descriptor) { return fsync(descriptor); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
