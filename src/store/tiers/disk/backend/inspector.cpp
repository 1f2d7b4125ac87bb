#include "store/tiers/disk/backend/inspector.h"

#include "base/log.h"

namespace npukit::store::disk {
namespace {

constexpr std::chrono::seconds kInspectionInterval{1};
// A 2 TiB disk is gone through in about a minute.
constexpr std::size_t kSegmentsPerInspection = 256;

}  // namespace

void Inspector::inspect_if_due() {
  const auto now = Clock::now();
  if (now < next_inspection_) return;
  next_inspection_ = now + kInspectionInterval;
  const auto segments = segments_.numbers_after(last_inspected_, kSegmentsPerInspection);
  last_inspected_ = segments.size() < kSegmentsPerInspection ? 0 : segments.back();
  std::ignore = inspect(segments);
}

Status Inspector::inspect(std::span<const std::uint64_t> segments) {
  bool needs_space = true;
  Status status;
  if (folder_.is_open() && !folder_.is_at_path()) {
    // Any other file system may be the one below a mount, which was never meant to be filled.
    needs_space = !folder_.path_is_on_own_file_system();
    leave_folder("was deleted, replaced or unmounted", true);
  }
  if (folder_.is_open()) status = inspect_files(segments);
  if (!folder_.is_open()) reopen_folder(needs_space);
  catalog_.set_used_bytes(segments_.used_bytes());
  return status;
}

Status Inspector::inspect_files(std::span<const std::uint64_t> segments) {
  const bool has_own_files = folder_.has_own_files();
  if (!has_own_files) {
    const Status renewed = folder_.renew_own_files();
    if (!renewed && renewed.error().code == ErrorCode::Busy) {
      leave_folder("was taken by another agent", false);
      return {};
    }
  }
  NPUKIT_ASSIGN(Segments::Shortened shortened, segments_.find_shortened(segments));
  if (has_own_files && shortened.empty()) return {};

  NPUKIT_ASSIGN(shortened, segments_.find_shortened(segments_.numbers_after(0, SIZE_MAX)));
  report_loss(shortened);
  return segments_.accept_loss(shortened);
}

void Inspector::report_loss(const Segments::Shortened& segments) {
  if (segments.empty()) return;
  lose("has files that were deleted, cut short or cannot be written",
       [&](const CatalogEntry& entry) {
         const auto left = segments.find(entry.place.segment);
         return left != segments.end() &&
                ((entry.place.slot + std::uint64_t{1}) * kRecordBytes > left->second.keys_bytes ||
                 entry.offset + entry.size > left->second.values_bytes);
       });
}

// Removals will no longer reach the files, so their values must not be there to come back.
void Inspector::leave_folder(const std::string& cause, bool delete_files) {
  lose(cause, [](const CatalogEntry&) { return true; });
  if (delete_files) std::ignore = segments_.clear();
  segments_.forget();
  folder_.close();
  catalog_.set_folder_missing(true);
}

void Inspector::reopen_folder(bool needs_space) {
  const Status reopened = folder_.reopen(needs_space ? catalog_.capacity() : 0);
  const auto now = Clock::now();
  if (reopened) {
    catalog_.set_folder_missing(false);
    log(LogLevel::Info, "the disk folder {} is in use again", folder_.path());
    next_warning_ = now;
  } else if (now >= next_warning_) {
    next_warning_ = now + std::chrono::minutes(1);
    log(LogLevel::Warning, "nothing is written to disk for now: {}", reopened.error().message);
  }
}

void Inspector::lose(const std::string& cause,
                     const std::function<bool(const CatalogEntry&)>& is_lost) {
  const std::uint64_t count = catalog_.lose(is_lost);
  log(LogLevel::Warning, "the disk folder {} {}, and has lost {} of its values", folder_.path(),
      cause, count);
  if (count == 0) return;

  // What memory still has counted as saved, so nothing else would write it before it is evicted.
  for (std::string& key : catalog_.keys_in_memory()) {
    const std::string_view name = key;
    const std::optional<CopyInfo> value = memory_.describe({&name, 1}).front();
    if (!value) continue;
    const Digest digest = Digest::of(name);
    catalog_.add_rewrite({std::move(key), digest, value->size, value->serial, value->put_at, true});
  }
}

}  // namespace npukit::store::disk
