// A segment's values stay as they are, under a new name, and its records are written again. Its old
// keys file goes last, so a segment that still has one is simply done again.
#include "store/tiers/disk/backend/migration.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "base/log.h"
#include "store/core/full_key.h"

namespace npukit::store::disk {
namespace {

// Version 1 lists the keys that were removed while no agent ran, each as its XXH3-128.
class OldTombstones {
 public:
  explicit OldTombstones(const std::string& path) {
    constexpr std::size_t kMaxBytes = 512 * kKiB;
    if (access(path.c_str(), F_OK) != 0) return;
    const Result<std::string> bytes = read_file(path, kMaxBytes + 1);
    covers_all_ = !bytes || bytes->size() > kMaxBytes || bytes->size() % kDigestBytes != 0;
    for (std::size_t at = 0; !covers_all_ && at < bytes->size(); at += kDigestBytes) {
      digests_.insert(bytes->substr(at, kDigestBytes));
    }
    covers_all_ = covers_all_ || digests_.contains(std::string(kDigestBytes, '\0'));
  }

  [[nodiscard]] bool covers(std::string_view key) const {
    const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
    return covers_all_ || digests_.contains({reinterpret_cast<const char*>(&hash), sizeof hash});
  }

 private:
  static constexpr std::size_t kDigestBytes = sizeof(XXH128_hash_t);
  std::set<std::string> digests_;
  bool covers_all_ = false;
};

Status migrate_segment(const Folder& folder, FileName old_keys, const OldTombstones& removed) {
  const FileDescriptor from = folder.open_file(old_keys, O_RDONLY);
  struct stat status{};
  if (!from || fstat(from.get(), &status) != 0) return folder.failure(errno, "open", old_keys);
  // The file's time is the best guess at when its values were put.
  const WallTime put_at = to_ns(std::chrono::seconds(status.st_mtim.tv_sec));
  const std::size_t slots = std::min<std::size_t>(status.st_size / kRecordBytes, kMaxSlots);
  std::string records = read_records(from, slots);
  for (RecordId place{old_keys.number, 0}; place.slot < slots; ++place.slot) {
    const std::size_t at = place.slot * kRecordBytes;
    std::array<char, kRecordBytes> bytes{};
    auto record = decode_record_of_version_1(std::string_view(records).substr(at), place);
    if (record && !removed.covers(record->key)) {
      const std::string key = FullKey{0, record->key}.text();
      bytes = encode_record({key, record->offset, record->size, record->checksum, put_at}, place);
    }
    std::ranges::copy(bytes, &records[at]);
  }

  const FileName keys = keys_of(old_keys.number);
  const FileDescriptor to = folder.open_file(keys, O_WRONLY | O_CREAT);
  if (!to) return folder.failure(errno, "create", keys);
  const int error = write_at(to, {{records.data(), records.size()}}, 0).error;
  if (error != 0) return folder.failure(error, "write to", keys);
  if (fdatasync(to.get()) != 0) return folder.failure(errno, "sync", keys);
  NPUKIT_TRY(folder.rename({FileKind::Values, keys.number, 1}, values_of(keys.number)));
  NPUKIT_TRY(folder.sync());
  return folder.remove(old_keys);
}

}  // namespace

Status migrate_folder(const Folder& folder) {
  NPUKIT_ASSIGN(std::vector<FileName> names, folder.list());
  std::erase_if(names, [](FileName name) { return name.version == kFormatVersion; });
  const std::string tombstones = folder.path() + "/npukit.removed";
  const OldTombstones removed(tombstones);
  for (const FileName name : names) {
    if (name.kind == FileKind::Keys) NPUKIT_TRY(migrate_segment(folder, name, removed));
  }
  for (const FileName name : names) NPUKIT_TRY(folder.remove(name));
  if (!names.empty()) {
    NPUKIT_TRY(folder.sync());
    log(LogLevel::Info, "upgraded the disk folder {} to format version {}", folder.path(),
        kFormatVersion);
  }
  unlink(tombstones.c_str());
  return {};
}

}  // namespace npukit::store::disk
