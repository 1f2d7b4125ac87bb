#include "store/tiers/disk/backend/key_lister.h"

#include <fcntl.h>

namespace npukit::store::disk {

// A page's number has its segment's, which is a time in microseconds, and its place there.
Listing list_page(const Folder& folder, const Catalog& catalog, std::uint64_t page) {
  constexpr std::uint64_t kPagesPerSegment = kMaxSlots / kMaxListedValues;
  const std::uint64_t wanted = (page - kDiskPage) / kPagesPerSegment;
  std::uint64_t segment = 0;
  for (const FileName& name : folder.list().value_or(std::vector<FileName>())) {
    if (name == keys_of(name.number) && name.number <= wanted) {
      segment = std::max(segment, name.number);
    }
  }
  if (segment == 0) return {};
  const std::uint64_t slots = folder.size_of(keys_of(segment)).value_or(0) / kRecordBytes;
  const std::uint64_t part = std::min(
      slots / kMaxListedValues, (segment == wanted ? page : kLastDiskPage) % kPagesPerSegment);
  const std::uint64_t first = part * kMaxListedValues;
  const std::uint64_t end = std::min<std::uint64_t>(slots, first + kMaxListedValues);
  std::string records((end - first) * kRecordBytes, '\0');
  read_at(folder.open_file(keys_of(segment), O_RDONLY), {{records.data(), records.size()}},
          first * kRecordBytes);

  Listing listing{.next_page = kDiskPage + segment * kPagesPerSegment + part - 1};
  for (RecordId place{segment, static_cast<std::uint32_t>(first)}; place.slot < end; ++place.slot) {
    const auto record =
        decode_record(std::string_view(records).substr((place.slot - first) * kRecordBytes), place);
    const auto entry = record ? catalog.find(Digest::of(record->key)) : std::nullopt;
    if (entry && entry->place == place) {
      listing.values.push_back({.key = std::string(record->key), .size = record->size});
    }
  }
  return listing;
}

}  // namespace npukit::store::disk
