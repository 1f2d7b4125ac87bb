#include "store/tiers/disk/backend/segments.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "base/errors.h"

namespace npukit::store::disk {
namespace {

constexpr std::uint64_t kMaxSegmentBytes = 128 * kMiB;
constexpr std::uint64_t kMinSegments = 16;

std::optional<Record> record_at(std::string_view records, RecordId place) {
  return decode_record(records.substr(place.slot * kRecordBytes), place);
}

}  // namespace

bool Segments::SegmentState::empty() const { return std::ranges::none_of(slots, &Slot::live); }

Segments::Segments(const Folder& folder, std::uint64_t capacity)
    : folder_(folder),
      capacity_(capacity),
      segment_bytes_(std::min(capacity / kMinSegments, kMaxSegmentBytes)) {}

bool Segments::can_hold(std::uint64_t capacity, std::uint64_t size) {
  return size < capacity && Folder::kOwnBytes + padded(kRecordBytes) + padded(size) <= capacity;
}

Result<std::vector<RecordId>> Segments::load(
    const std::function<void(const Digest&, const Record&, RecordId)>& found) {
  NPUKIT_ASSIGN(const auto names, folder_.list());
  std::set<std::uint64_t> numbers;
  for (const FileName& name : names) {
    if (name.kind != FileKind::State) numbers.insert(name.number);
  }
  std::vector<RecordId> damaged;
  for (const std::uint64_t number : numbers) {
    NPUKIT_TRY(load_one(number, damaged, found));
    if (segments_[number].empty()) NPUKIT_TRY(remove(number));
    last_number_ = number;
  }
  // A killed agent may have left deletions that a power cut would undo.
  NPUKIT_TRY(folder_.sync());
  return damaged;
}

Status Segments::load_one(
    std::uint64_t number, std::vector<RecordId>& damaged,
    const std::function<void(const Digest&, const Record&, RecordId)>& found) {
  std::array<FileDescriptor, 2> files;
  std::array<std::uint64_t, 2> sizes{};
  for (std::size_t i = 0; const FileName name : {keys_of(number), values_of(number)}) {
    files[i] = folder_.open_file(name, O_RDONLY);
    if (!files[i] && errno == ENOENT) return {};
    struct stat status{};
    if (!files[i] || fstat(files[i].get(), &status) != 0)
      return folder_.failure(errno, "open", name);
    sizes[i++] = static_cast<std::uint64_t>(status.st_size);
  }
  SegmentState& segment = segments_[number];
  resize(segment, sizes[0], sizes[1]);
  segment.slots.resize(std::min<std::uint64_t>(segment.keys_bytes / kRecordBytes, kMaxSlots));
  const std::string records = read_records(files[0], segment.slots.size());
  std::set<NamespaceId> spaces;
  for (RecordId place{number, 0}; place.slot < segment.slots.size(); ++place.slot) {
    const auto record = record_at(records, place);
    if (record && record->offset + padded(record->size) <= segment.values_bytes) {
      segment.slots[place.slot] = {Digest::of(record->key), record->offset, true};
      spaces.insert(FullKey::parse(record->key).space);
      found(segment.slots[place.slot].digest, *record, place);
    } else if (std::string_view(records)
                   .substr(place.slot * kRecordBytes, kRecordBytes)
                   .find_first_not_of('\0') != std::string_view::npos) {
      damaged.push_back(place);  // It could read well later, after its key was removed.
    }
  }
  if (spaces.size() == 1) segment.owner = *spaces.begin();
  return {};
}

void Segments::resize(SegmentState& segment, std::uint64_t keys_bytes, std::uint64_t values_bytes) {
  used_bytes_ -= segment.bytes();
  segment.keys_bytes = keys_bytes;
  segment.values_bytes = values_bytes;
  used_bytes_ += segment.bytes();
}

RecordId Segments::oldest(std::uint64_t excess) const {
  const auto& [number, segment] = *segments_.begin();
  // A segment from a larger disk is cut in steps, or the disk would be emptied at once.
  if (segment.bytes() > 2 * segment_bytes_) {
    for (auto slot = static_cast<std::uint32_t>(segment.slots.size()); slot-- > 1;) {
      const std::uint64_t kept = segment.slots[slot].offset + padded(slot * kRecordBytes);
      if (segment.slots[slot].live && kept + std::max(excess, segment_bytes_) <= segment.bytes()) {
        return {number, slot};
      }
    }
  }
  return {number, 0};
}

std::vector<Segments::LiveRecord> Segments::live_records(RecordId from) const {
  const SegmentState& segment = segments_.at(from.segment);
  const FileDescriptor file = folder_.open_file(keys_of(from.segment), O_RDONLY);
  const std::string records = read_records(file, segment.slots.size());
  std::vector<LiveRecord> live;
  for (RecordId place = from; place.slot < segment.slots.size(); ++place.slot) {
    if (!segment.slots[place.slot].live) continue;
    const Record record = record_at(records, place).value_or(Record{});
    live.push_back({segment.slots[place.slot].digest, place, std::string(record.key)});
  }
  return live;
}

Status Segments::cut(RecordId from) {
  seal(from.segment);
  SegmentState& segment = segments_.at(from.segment);
  if (from.slot == 0) {
    NPUKIT_TRY(remove(from.segment));
    return folder_.sync();
  }
  const std::uint64_t offset = segment.slots[from.slot].offset;
  NPUKIT_TRY(truncate(keys_of(from.segment), from.slot * kRecordBytes));
  NPUKIT_TRY(truncate(values_of(from.segment), offset));
  segment.slots.resize(from.slot);
  resize(segment, from.slot * kRecordBytes, offset);
  return {};
}

Status Segments::erase(std::vector<RecordId> places, Shortened& lost) {
  std::erase_if(places, [&](const RecordId& place) {
    const auto found = segments_.find(place.segment);
    return found == segments_.end() || place.slot >= found->second.slots.size();
  });
  std::ranges::sort(places);
  Status status;
  for (auto first = places.begin(); first != places.end();) {
    const std::uint64_t number = first->segment;
    const auto last = std::ranges::upper_bound(places, number, {}, &RecordId::segment);
    const std::span<const RecordId> group(std::exchange(first, last), last);
    SegmentState& segment = segments_.at(number);
    for (const RecordId& place : group) segment.slots[place.slot].live = false;
    if (!segment.empty() && zero(group)) continue;
    const bool had_others = !segment.empty();
    if (Status removed = cut({number, 0}); !removed) status = std::move(removed);
    if (had_others && !segments_.contains(number)) lost[number] = {};
  }
  return status;
}

// It writes in place, so it needs no space, and no later damage can bring a record back.
Status Segments::zero(std::span<const RecordId> places) const {
  const FileName name = keys_of(places.front().segment);
  const FileDescriptor file = folder_.open_file(name, O_WRONLY);
  if (!file) return folder_.failure(errno, "open", name);
  std::array<char, kRecordBytes> zeros{};
  for (const RecordId& place : places) {
    const IoResult moved =
        write_at(file, {{zeros.data(), zeros.size()}}, place.slot * kRecordBytes);
    if (moved.error != 0) return folder_.failure(moved.error, "write to", name);
  }
  if (fdatasync(file.get()) != 0) return folder_.failure(errno, "sync", name);
  return {};
}

Status Segments::truncate(FileName name, std::uint64_t size) const {
  const FileDescriptor file = folder_.open_file(name, O_WRONLY);
  if (!file && errno == ENOENT) return {};
  if (!file || ftruncate(file.get(), static_cast<off_t>(size)) != 0 || fdatasync(file.get()) != 0) {
    return folder_.failure(errno, "shorten", name);
  }
  return {};
}

Status Segments::remove(std::uint64_t number) {
  NPUKIT_TRY(folder_.remove(keys_of(number)));
  NPUKIT_TRY(folder_.remove(values_of(number)));
  resize(segments_.at(number), 0, 0);
  segments_.erase(number);
  return {};
}

Status Segments::clear() {
  active_ = 0;
  parked_.clear();
  while (!segments_.empty()) NPUKIT_TRY(remove(segments_.begin()->first));
  return folder_.sync();
}

std::vector<std::uint64_t> Segments::numbers_after(std::uint64_t number, std::size_t count) const {
  std::vector<std::uint64_t> numbers;
  for (auto at = segments_.upper_bound(number); at != segments_.end() && numbers.size() < count;
       ++at) {
    numbers.push_back(at->first);
  }
  return numbers;
}

Result<Segments::Shortened> Segments::find_shortened(std::span<const std::uint64_t> numbers) const {
  Shortened shortened;
  for (const std::uint64_t number : numbers) {
    const auto segment = segments_.find(number);
    if (segment == segments_.end()) continue;
    NPUKIT_ASSIGN(const std::uint64_t keys_bytes, folder_.size_of(keys_of(number)));
    NPUKIT_ASSIGN(const std::uint64_t values_bytes, folder_.size_of(values_of(number)));
    if (keys_bytes < segment->second.keys_bytes || values_bytes < segment->second.values_bytes) {
      shortened[number] = {keys_bytes, values_bytes};
    }
  }
  return shortened;
}

Status Segments::accept_loss(const Shortened& shortened) {
  for (const auto& [number, left] : shortened) {
    seal(number);
    resize(segments_.at(number), left.keys_bytes, left.values_bytes);
    if (left.keys_bytes == 0) NPUKIT_TRY(remove(number));
  }
  NPUKIT_ASSIGN(const std::vector<FileName> names, folder_.list());
  for (const FileName name : names) {
    if (name.kind != FileKind::State && !segments_.contains(name.number))
      NPUKIT_TRY(folder_.remove(name));
  }
  return folder_.sync();
}

void Segments::forget() {
  segments_.clear();
  active_ = 0;
  parked_.clear();
  used_bytes_ = Folder::kOwnBytes;
}

}  // namespace npukit::store::disk
