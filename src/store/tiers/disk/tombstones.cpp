#include "store/tiers/disk/tombstones.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "store/tiers/pool/index_writer.h"

namespace npukit::store {
namespace {

// A record is a removal's bytes, and then their hash.
constexpr std::size_t kTombstoneBytes = sizeof(Removal) + sizeof(std::uint64_t);
constexpr std::int64_t kMaxTombstones = 1 << 24;

std::string path_in(const std::string& folder) { return folder + "/npukit-v2.removed"; }

std::string encode(const Removal& removal) {
  const std::uint64_t hash = XXH3_64bits(&removal, sizeof removal);
  return std::string(removal.bytes()).append(reinterpret_cast<const char*>(&hash), sizeof hash);
}

Status append_to_file(const std::string& folder, Removals removals) {
  const std::string path = path_in(folder);
  std::string bytes;
  for (const Removal& removal : removals) bytes += encode(removal);
  for (;;) {
    const FileDescriptor file(
        open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    struct stat opened{};
    if (!file || fstat(file.get(), &opened) != 0) return fail_errno(errno, "open " + path);
    if (std::cmp_greater(opened.st_size / kTombstoneBytes, kMaxTombstones)) {
      return fail(ErrorCode::NoSpace, "{} has {} removals waiting", path, kMaxTombstones);
    }
    NPUKIT_TRY(write_all(file.get(), path, bytes));
    const FileDescriptor entries(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (fdatasync(file.get()) != 0 || (fsync(entries.get()) != 0 && errno != EINVAL)) {
      return fail_errno(errno, "sync " + path);
    }
    // An agent renames the file before it reads it, and may have read it too soon for this write.
    struct stat named{};
    if (stat(path.c_str(), &named) == 0 && named.st_ino == opened.st_ino) return {};
  }
}

Status consume_file(const std::string& path, const std::function<Status(Removals)>& apply) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return {};
  NPUKIT_ASSIGN(const std::string bytes, read_file(path, 2 * kMaxTombstones * kTombstoneBytes));
  std::vector<Removal> removals;
  // A short last record is being written, or its call has failed.
  for (std::size_t at = 0; at + kTombstoneBytes <= bytes.size(); at += kTombstoneBytes) {
    const std::string_view record = std::string_view(bytes).substr(at, kTombstoneBytes);
    const std::optional<Removal> removal = Removal::parse(record.substr(0, sizeof(Removal)));
    if (!removal || encode(*removal) != record) {
      log(LogLevel::Warning, "{} is damaged, so the disk drops all its older values", path);
      removals = {Removal::of_everything(to_ns(std::chrono::seconds(status.st_mtim.tv_sec + 1)))};
      break;
    }
    removals.push_back(*removal);
  }
  NPUKIT_TRY(apply(removals));
  return unlink(path.c_str()) == 0 ? Status{} : fail_errno(errno, "delete " + path);
}

}  // namespace

std::uint64_t mount_namespace() {
  struct stat status{};
  return stat("/proc/self/ns/mnt", &status) == 0 ? status.st_ino : 0;
}

Status write_tombstones(Pool& pool, Removals removals) {
  AgentRecords& records = pool.index.agent_records;
  const std::string folder =
      pool.control.has(ControlBlock::kHadDisk) ? pool.agent.config()->disk_folder : "";
  const Status written = folder.empty() ? Status{} : append_to_file(folder, removals);

  NPUKIT_ASSIGN(const IndexWriter writer, IndexWriter::lock(*pool.attachment, pool.timeout));
  for (const Removal& removal : removals) {
    if (folder.empty() || !written) records.add_tombstone(removal);
    records.note_removal(removal.time);
  }
  ++records.removals_noted;
  // A folder that is missing where its agent saw it has been deleted, with its values.
  const std::uint64_t seen_in = records.mount_namespace;
  if (written || (is_miss(written) && (seen_in == 0 || seen_in == mount_namespace()))) return {};
  return fail(ErrorCode::Unreachable,
              "no agent serves the pool's disk, so the values could come back from it after a "
              "reboot. Start its agent, or let this process write to its folder: {}",
              written.error().message);
}

Status consume_tombstones(const std::string& folder, const std::function<Status(Removals)>& apply) {
  const std::string taken = path_in(folder) + ".taken";
  NPUKIT_TRY(consume_file(taken, apply));
  if (rename(path_in(folder).c_str(), taken.c_str()) == 0) return consume_file(taken, apply);
  return errno == ENOENT ? Status{} : fail_errno(errno, "rename " + path_in(folder));
}

}  // namespace npukit::store
