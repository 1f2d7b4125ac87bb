#include "store/disk/segments.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <set>

#include "base/errors.h"
#include "store/disk/pieces.h"

namespace npukit::store::disk {
namespace {

constexpr std::uint64_t kMaxSegmentBytes = 128 * kMiB;
constexpr std::uint64_t kMinSegments = 16;
constexpr std::uint64_t kBounceBytes = 8 * kMiB;

FileName keys_of(std::uint64_t segment) { return {FileKind::Keys, segment}; }
FileName values_of(std::uint64_t segment) { return {FileKind::Values, segment}; }

// What cannot be read stays zero, which is no record.
std::string read_records(const FileDescriptor& file, std::size_t slots) {
  std::string bytes(slots * kRecordBytes, '\0');
  for (std::uint64_t at = 0; at < bytes.size();) {
    const Moved moved = read_at(file, {{&bytes[at], bytes.size() - at}}, at);
    if (moved.error == 0) break;
    at = padded(at + moved.bytes + 1);
  }
  return bytes;
}

std::optional<Record> record_at(std::string_view records, Place place) {
  return decode_record(records.substr(place.slot * kRecordBytes), place);
}

}  // namespace

bool Segments::Segment::empty() const { return std::ranges::none_of(slots, &Slot::live); }

Segments::Segments(const Folder& folder, Buffers& buffers, std::uint64_t capacity)
    : folder_(folder),
      buffers_(buffers),
      capacity_(capacity),
      segment_bytes_(std::min(capacity / kMinSegments, kMaxSegmentBytes)) {}

bool Segments::can_hold(std::uint64_t capacity, std::uint64_t size) {
  return size < capacity && Folder::kOwnBytes + padded(kRecordBytes) + padded(size) <= capacity;
}

Result<std::vector<Place>> Segments::load(
    const std::function<void(const Digest&, const Record&, Place)>& found) {
  NPUKIT_ASSIGN(const auto names, folder_.list());
  std::set<std::uint64_t> numbers;
  for (const FileName& name : names) {
    if (name.kind != FileKind::State) numbers.insert(name.number);
  }
  std::vector<Place> unsound;
  for (const std::uint64_t number : numbers) {
    NPUKIT_TRY(load_one(number, unsound, found));
    if (segments_[number].empty()) NPUKIT_TRY(remove(number));
    last_number_ = number;
  }
  // A killed agent may have left deletions that a power cut would undo.
  NPUKIT_TRY(folder_.sync());
  return unsound;
}

Status Segments::load_one(std::uint64_t number, std::vector<Place>& unsound,
                          const std::function<void(const Digest&, const Record&, Place)>& found) {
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
  Segment& segment = segments_[number];
  resize(segment, sizes[0], sizes[1]);
  segment.slots.resize(std::min<std::uint64_t>(segment.keys_bytes / kRecordBytes, kMaxSlots));
  const std::string records = read_records(files[0], segment.slots.size());
  for (Place place{number, 0}; place.slot < segment.slots.size(); ++place.slot) {
    const auto record = record_at(records, place);
    if (record && record->offset + padded(record->size) <= segment.values_bytes) {
      segment.slots[place.slot] = {Digest::of(record->key), record->offset, true};
      found(segment.slots[place.slot].digest, *record, place);
    } else if (std::string_view(records)
                   .substr(place.slot * kRecordBytes, kRecordBytes)
                   .find_first_not_of('\0') != std::string_view::npos) {
      unsound.push_back(place);  // Should it read well another day, its key may have been removed.
    }
  }
  return {};
}

void Segments::resize(Segment& segment, std::uint64_t keys_bytes, std::uint64_t values_bytes) {
  used_bytes_ -= segment.bytes();
  segment.keys_bytes = keys_bytes;
  segment.values_bytes = values_bytes;
  used_bytes_ += segment.bytes();
}

std::size_t Segments::plan(std::span<const StagedPtr> values) {
  const auto fitting = [&](std::uint64_t bytes, std::size_t slots) {
    std::size_t count = 0;
    for (; count < values.size() && slots + count < kMaxSlots; ++count) {
      bytes += footprint(values[count]->size);
      if (bytes > segment_bytes_) break;
    }
    return count;
  };
  if (active_ != 0) {
    const Segment& segment = segments_.at(active_);
    const std::size_t count =
        fitting(segment.keys_bytes + segment.values_bytes, segment.slots.size());
    if (count > 0) return count;
    active_ = 0;
  }
  return std::max<std::size_t>(fitting(0, 0), 1);
}

std::uint64_t Segments::excess(std::span<const StagedPtr> values) const {
  const std::uint64_t keys_bytes = active_ == 0 ? 0 : segments_.at(active_).keys_bytes;
  std::uint64_t needed =
      used_bytes_ + padded(keys_bytes + values.size() * kRecordBytes) - padded(keys_bytes);
  for (const StagedPtr& value : values) needed += padded(value->size);
  return segments_.empty() || needed <= capacity_ ? 0 : needed - capacity_;
}

Status Segments::begin_segment() {
  // Numbers follow the clock, so that none comes back after the folder was emptied.
  const auto now = std::chrono::duration_cast<std::chrono::microseconds>(
      std::chrono::system_clock::now().time_since_epoch());
  last_number_ = std::max(last_number_ + 1, static_cast<std::uint64_t>(now.count()));
  active_ = last_number_;
  segments_[active_];
  for (const FileName name : {values_of(active_), keys_of(active_)}) {
    if (!folder_.open_file(name, O_WRONLY | O_CREAT | O_EXCL)) {
      return folder_.failure(errno, "create", name);
    }
  }
  return folder_.sync();
}

Segments::Appended Segments::append(std::span<const StagedPtr> values) {
  Appended result{.segment_was_old = active_ != 0};
  if (active_ == 0) result.status = begin_segment();
  if (result.status) result.status = append_to_active(values, result.written);
  if (result.status) return result;
  // Take back what is unfinished, and never write to these files again.
  const std::uint64_t number = std::exchange(active_, 0);
  const Segment& segment = segments_.at(number);
  std::ignore = truncate(values_of(number), segment.values_bytes);
  if (segment.empty()) std::ignore = cut({number, 0});
  return result;
}

Moved Segments::write_values(const FileDescriptor& file, std::span<const StagedPtr> values,
                             std::uint64_t offset) {
  Moved total;
  std::vector<iovec> parts;
  const auto flush = [&] {
    const Moved moved = write_at(file, std::exchange(parts, {}), offset + total.bytes);
    total = {total.bytes + moved.bytes, moved.error};
    return total.error == 0;
  };
  for (const StagedPtr& value : values) {
    if (value->buffer) {
      parts.push_back({value->buffer.get(), padded(value->size)});
      continue;
    }
    const std::shared_ptr<char> bounce = buffers_.take(std::min(value->size, kBounceBytes));
    if (!bounce) return {total.bytes, ENOMEM};
    for (std::uint64_t at = 0; at < value->size; at += kBounceBytes) {
      const std::uint64_t count = std::min(kBounceBytes, value->size - at);
      gather(bounce.get(), slice(value->pieces, at, count));
      std::memset(bounce.get() + count, 0, padded(count) - count);
      parts.push_back({bounce.get(), padded(count)});
      if (!flush()) return total;
    }
  }
  flush();
  return total;
}

// Values are durable before their records are written, so a record never leads to unwritten bytes.
Status Segments::append_to_active(std::span<const StagedPtr> values,
                                  std::vector<Written>& written) {
  Segment& segment = segments_.at(active_);
  const FileDescriptor data = folder_.open_file(values_of(active_), O_WRONLY);
  if (!data) return folder_.failure(errno, "open", values_of(active_));
  const FileDescriptor keys = folder_.open_file(keys_of(active_), O_WRONLY);
  if (!keys) return folder_.failure(errno, "open", keys_of(active_));

  const Moved moved = write_values(data, values, segment.values_bytes);
  if (fdatasync(data.get()) != 0) return folder_.failure(errno, "sync", values_of(active_));
  folder_.uncache(data, segment.values_bytes, moved.bytes);

  std::vector<Written> whole;
  std::string records;
  std::uint64_t end = segment.values_bytes;
  for (const StagedPtr& value : values) {
    if (end + padded(value->size) > segment.values_bytes + moved.bytes) break;
    const Place place{active_, static_cast<std::uint32_t>(segment.slots.size() + whole.size())};
    const auto record = encode_record({value->key, end, value->size, value->checksum}, place);
    records.append(record.data(), record.size());
    whole.push_back({place, end});
    end += padded(value->size);
  }
  // On a full disk, the room of the unfinished value is what the records need.
  if (moved.error != 0) NPUKIT_TRY(truncate(values_of(active_), end));
  int error = write_at(keys, {{records.data(), records.size()}}, segment.keys_bytes).error;
  if (error == 0 && fdatasync(keys.get()) != 0) error = errno;
  if (error != 0) {
    // Records that we do not know of could never be erased, so they go, or else the segment does.
    if (!truncate(keys_of(active_), segment.keys_bytes)) segment.slots.clear();
    return folder_.failure(error, "write to", keys_of(active_));
  }

  for (std::size_t i = 0; i < whole.size(); ++i) {
    segment.slots.push_back({values[i]->digest, whole[i].offset, true});
  }
  resize(segment, segment.keys_bytes + records.size(), end);
  written = std::move(whole);
  if (moved.error != 0) return folder_.failure(moved.error, "write to", values_of(active_));
  return {};
}

Place Segments::oldest(std::uint64_t excess) const {
  const auto& [number, segment] = *segments_.begin();
  // One from the days of a larger disk goes bit by bit, or the disk would be emptied at a stroke.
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

std::vector<Segments::Resident> Segments::residents(Place from) const {
  const Segment& segment = segments_.at(from.segment);
  const FileDescriptor file = folder_.open_file(keys_of(from.segment), O_RDONLY);
  const std::string records = read_records(file, segment.slots.size());
  std::vector<Resident> live;
  for (Place place = from; place.slot < segment.slots.size(); ++place.slot) {
    if (!segment.slots[place.slot].live) continue;
    const Record record = record_at(records, place).value_or(Record{});
    live.push_back({segment.slots[place.slot].digest, place, std::string(record.key)});
  }
  return live;
}

Status Segments::cut(Place from) {
  if (from.segment == active_) active_ = 0;
  Segment& segment = segments_.at(from.segment);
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

Status Segments::erase(std::vector<Place> places, std::vector<std::uint64_t>& lost) {
  std::erase_if(places, [&](const Place& place) {
    const auto found = segments_.find(place.segment);
    return found == segments_.end() || place.slot >= found->second.slots.size();
  });
  std::ranges::sort(places);
  Status status;
  for (auto first = places.begin(); first != places.end();) {
    const std::uint64_t number = first->segment;
    const auto last = std::ranges::upper_bound(places, number, {}, &Place::segment);
    const std::span<const Place> group(std::exchange(first, last), last);
    Segment& segment = segments_.at(number);
    for (const Place& place : group) segment.slots[place.slot].live = false;
    if (!segment.empty() && zero(group)) continue;
    const bool had_others = !segment.empty();
    if (Status removed = cut({number, 0}); !removed) status = std::move(removed);
    if (had_others && !segments_.contains(number)) lost.push_back(number);
  }
  return status;
}

// In place, so it needs no room, and no later damage or loss can bring a record back.
Status Segments::zero(std::span<const Place> places) const {
  const FileName name = keys_of(places.front().segment);
  const FileDescriptor file = folder_.open_file(name, O_WRONLY);
  if (!file) return folder_.failure(errno, "open", name);
  std::array<char, kRecordBytes> zeros{};
  for (const Place& place : places) {
    const Moved moved = write_at(file, {{zeros.data(), zeros.size()}}, place.slot * kRecordBytes);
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
  while (!segments_.empty()) NPUKIT_TRY(remove(segments_.begin()->first));
  return folder_.sync();
}

}  // namespace npukit::store::disk
