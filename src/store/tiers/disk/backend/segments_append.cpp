#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>

#include "base/errors.h"
#include "store/tiers/disk/backend/segments.h"

namespace npukit::store::disk {
namespace {

constexpr std::uint64_t kSegmentsPerShare = 8;

}  // namespace

void Segments::select(NamespaceId space, std::uint64_t share) {
  parked_[selected_] = active_;
  selected_ = share < capacity_ ? std::optional(space) : std::nullopt;
  share_ = share;
  active_ = std::exchange(parked_[selected_], 0);
}

void Segments::seal(std::uint64_t number) {
  if (number == active_) active_ = 0;
  std::erase_if(parked_, [number](const auto& parked) { return parked.second == number; });
}

std::optional<RecordId> Segments::over_share(std::span<const StagedPtr> values) const {
  if (!selected_) return std::nullopt;
  std::optional<RecordId> oldest;
  std::uint64_t bytes = 0;
  for (const StagedPtr& value : values) bytes += footprint(value->size);
  for (const auto& [number, segment] : segments_) {
    if (segment.owner != selected_) continue;
    if (!oldest) oldest = {number, 0};
    bytes += segment.bytes();
  }
  return bytes > share_ ? oldest : std::nullopt;
}

std::size_t Segments::plan(std::span<const StagedPtr> values) {
  const auto fitting = [&](std::uint64_t bytes, std::size_t slots) {
    std::size_t count = 0;
    for (; count < values.size() && slots + count < kMaxSlots; ++count) {
      bytes += footprint(values[count]->size);
      if (bytes > std::min(segment_bytes_, share_ / kSegmentsPerShare)) break;
    }
    return count;
  };
  if (active_ != 0) {
    const SegmentState& segment = segments_.at(active_);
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
  segments_[active_].owner = selected_;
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
  const SegmentState& segment = segments_.at(number);
  std::ignore = truncate(values_of(number), segment.values_bytes);
  if (segment.empty()) std::ignore = cut({number, 0});
  return result;
}

// Values are durable before their records are written, so a record never leads to unwritten bytes.
Status Segments::append_to_active(std::span<const StagedPtr> values,
                                  std::vector<Written>& written) {
  SegmentState& segment = segments_.at(active_);
  const FileDescriptor data = folder_.open_file(values_of(active_), O_WRONLY);
  if (!data) return folder_.failure(errno, "open", values_of(active_));
  const FileDescriptor keys = folder_.open_file(keys_of(active_), O_WRONLY);
  if (!keys) return folder_.failure(errno, "open", keys_of(active_));

  std::vector<iovec> parts;
  for (const StagedPtr& value : values) parts.push_back({value->buffer.get(), padded(value->size)});
  const IoResult moved = write_at(data, std::move(parts), segment.values_bytes);
  if (fdatasync(data.get()) != 0) return folder_.failure(errno, "sync", values_of(active_));
  folder_.uncache(data, segment.values_bytes, moved.bytes);

  std::vector<Written> whole;
  std::string records;
  std::uint64_t end = segment.values_bytes;
  for (const StagedPtr& value : values) {
    if (end + padded(value->size) > segment.values_bytes + moved.bytes) break;
    const RecordId place{active_, static_cast<std::uint32_t>(segment.slots.size() + whole.size())};
    const auto record =
        encode_record({value->key, end, value->size, value->checksum, value->put_at}, place);
    records.append(record.data(), record.size());
    whole.push_back({place, end});
    end += padded(value->size);
  }
  // On a full disk, the space of the unfinished value is what the records need.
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

}  // namespace npukit::store::disk
