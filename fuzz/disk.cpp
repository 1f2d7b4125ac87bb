// The disk tier's names and records, and a folder of them that it opens, reads and tidies.
#include <unistd.h>

#include "base/log.h"
#include "harness.h"
#include "small_memory.h"
#include "store/tiers/disk/backend/format.h"
#include "store/tiers/disk/backend/restorer.h"
#include "store/tiers/disk/backend/segment_writer.h"

namespace npukit::fuzz {
namespace {

namespace disk = store::disk;

// No mutation gets past a checksum, so this makes the record's right.
void check_sealed_record(std::string bytes) {
  bytes.resize(disk::kRecordBytes - 8);
  const std::uint64_t checksum = XXH3_64bits(bytes.data(), bytes.size());
  bytes.append(reinterpret_cast<const char*>(&checksum), 8);
  const disk::RecordId place{1, 0};
  std::ignore = disk::decode_record_of_version_1(bytes, place);
  if (const auto record = decode_record(bytes, place)) {
    const auto again = encode_record(*record, place);
    require(decode_record({again.data(), again.size()}, place) == record);
  }
}

std::string_view zeros() {
  static const std::string bytes(512 * kKiB, '\0');
  return bytes;
}

// A count, and a power of two to multiply it by.
std::uint64_t take_amount(std::string_view& input) {
  const std::uint64_t count = take_number(input, 1);
  return count << take_number(input, 1) % 64;
}

// Each segment is a number, a length of its values file, and records. Values are zeros, and most
// records have their checksum, wherever they point. Gives the keys.
std::vector<std::string> write_segments(const std::string& folder, std::string_view input) {
  std::vector<std::string> keys;
  for (int segments = 0; segments < 4 && !input.empty(); ++segments) {
    const std::uint64_t number = take_amount(input);
    const std::string values = folder + "/" + to_string(disk::values_of(number));
    write_file(values, "");
    require(truncate(values.c_str(), static_cast<off_t>(take_amount(input) % (2 * kMiB))) == 0);
    std::string records;
    for (std::uint32_t slot = 0, slots = take_number(input, 1) % 16; slot < slots; ++slot) {
      const std::uint64_t flags = take_number(input, 1);
      keys.push_back(std::to_string(flags % 8));
      disk::Record record{keys.back(), take_amount(input) * disk::kBlockBytes, take_amount(input)};
      const std::string_view content = zeros().substr(0, record.size);
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is passed too.
      const std::array<ConstPiece, 1> value{{{content.data(), content.size()}}};
      if ((flags & 8) == 0) record.checksum = disk::checksum_of(value);
      const auto bytes = encode_record(record, {number, (flags & 16) == 0 ? slot : 0});
      records.append(bytes.data(), bytes.size() - (flags >= 240 ? flags % 16 : 0));
    }
    write_file(folder + "/" + to_string(disk::keys_of(number)), records);
  }
  return keys;
}

// As a DiskBackend does, but with one of its threads: the others would take most of the time.
std::size_t open_and_read(const std::string& path, store::Keys keys) {
  const auto folder = disk::Folder::open(path, false).value();
  SmallMemory memory;
  disk::Buffers buffers(0);
  disk::Catalog catalog({.folder = path, .bytes = kMiB});
  disk::ValueReader reader(*folder, buffers);
  disk::SegmentWriter writer(catalog, memory, *folder, reader, buffers);
  require(writer.load().has_value());
  require(catalog.stats().used_bytes <= catalog.capacity());

  disk::Restorer restorer(catalog, memory, reader, buffers, kGiB);
  restorer.restore(keys, store::Purpose::Read);
  std::size_t readable = 0;
  for (const auto& held : restorer.read_into_buffers(keys, store::Purpose::Read)) {
    if (!held) continue;
    require(std::string_view(static_cast<const char*>(held->pieces[0].data), held->size) ==
            zeros().substr(0, held->size));
    ++readable;
  }
  writer.start();  // It erases what was replaced or damaged.
  catalog.close(std::chrono::milliseconds(0));
  return readable;
}

}  // namespace

void fuzz_disk(std::string_view input) {
  set_default_log_level("error");
  if (const auto name = disk::parse_file_name(input)) {
    require(to_string(*name) == input && disk::version_in(input) == name->version);
  }
  std::ignore = disk::version_in(input);
  check_sealed_record(std::string(input));

  const std::string& folder = empty_folder();
  write_file(folder + "/" + to_string(disk::FileName{disk::FileKind::State, 1}), input);
  const std::vector<std::string> names = write_segments(folder, input);
  const std::vector<std::string_view> keys(names.begin(), names.end());
  const std::size_t readable = open_and_read(folder, keys);
  // What the first opening replaced or dropped does not come back.
  require(open_and_read(folder, keys) <= readable);
}

}  // namespace npukit::fuzz
