#include "store/tiers/disk/tombstones.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/file.h"
#include "base/log.h"
#include "base/size.h"
#include "store/tiers/pool/index_writer.h"

namespace npukit::store {
namespace {

constexpr std::size_t kMaxBytes = 512 * kKiB;

std::string path_in(const std::string& folder) { return folder + "/npukit.removed"; }

// A client in a container may not see the folder, and then only the pool has the tombstones.
void write_to_folder(const std::string& folder, std::span<const Digest> keys) {
  const std::string path = path_in(folder);
  const FileDescriptor file(
      open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!file || std::cmp_greater(lseek(file.get(), 0, SEEK_END), kMaxBytes)) return;
  const std::string_view bytes(reinterpret_cast<const char*>(keys.data()), keys.size_bytes());
  const FileDescriptor entries(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!write_all(file.get(), path, bytes) || fdatasync(file.get()) != 0 ||
      fsync(entries.get()) != 0) {
    log(LogLevel::Warning, "cannot write {}, so a reboot can bring removed keys back", path);
  }
}

}  // namespace

Status write_tombstones(Pool& pool, std::span<const Digest> keys) {
  ControlBlock& control = pool.control;
  if (!control.has(ControlBlock::kHadDisk) || keys.empty()) return {};
  // The file goes first, since an agent discards it on finding tombstones in the pool.
  const std::string folder = pool.agent.config()->disk_folder;
  if (!folder.empty()) write_to_folder(folder, keys);
  NPUKIT_ASSIGN(const IndexWriter writer, IndexWriter::lock(*pool.attachment, pool.timeout));
  for (const Digest& key : keys) control.tombstones.append({key.low, key.high});
  return {};
}

std::vector<Digest> read_tombstones(const std::string& folder) {
  const std::string path = path_in(folder);
  if (access(path.c_str(), F_OK) != 0) return {};
  const Result<std::string> bytes = read_file(path, kMaxBytes + 1);
  if (!bytes || bytes->size() > kMaxBytes || bytes->size() % sizeof(Digest) != 0) return {kAllKeys};
  std::vector<Digest> keys(bytes->size() / sizeof(Digest));
  std::ranges::copy(*bytes, reinterpret_cast<char*>(keys.data()));
  return keys;
}

void delete_tombstones(const std::string& folder) { unlink(path_in(folder).c_str()); }

}  // namespace npukit::store
