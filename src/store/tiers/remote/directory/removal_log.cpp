#include "store/tiers/remote/directory/removal_log.h"

#include "base/text.h"
#include "store/core/packing.h"
#include "store/tiers/remote/directory/member_list.h"

namespace npukit::store::directory {
namespace {

constexpr std::string_view kLogKey = "npk2:{c}:removals";
constexpr std::size_t kPageEntries = 1024;
// A position is a stream id: milliseconds above these bits, and a sequence number in them.
constexpr int kSequenceBits = 20;

struct StoredEntry {
  std::uint64_t nonce = 0;
  WallTime time = 0;
  std::string removals;
  Testimony testimony;

  void fields(auto& archive) { archive(nonce, time, removals, testimony); }
};

LogPosition position_of(std::string_view id) {
  const std::size_t dash = std::min(id.find('-'), id.size());
  return (parse_integer<std::uint64_t>(id.substr(0, dash)).value_or(0) << kSequenceBits) +
         parse_integer<std::uint64_t>(id.substr(std::min(dash + 1, id.size()))).value_or(0);
}

}  // namespace

std::string encode_entry(const LogEntry& entry) {
  StoredEntry stored{entry.mark.nonce, entry.mark.time, {}, entry.testimony};
  for (const Removal& removal : entry.removals) stored.removals += removal.bytes();
  return pack(std::move(stored));
}

LogEntry decode_entry(std::string_view bytes) {
  const auto stored = unpack<StoredEntry>(bytes);
  LogEntry entry{{0, stored.nonce, stored.time}, stored.testimony};
  for (WallTime* const time :
       {&entry.mark.time, &entry.testimony.left_at, &entry.testimony.last_removal.time}) {
    *time = std::clamp<WallTime>(*time, 0, kEndOfTime - 1);
  }
  for (std::size_t at = 0; at < stored.removals.size(); at += sizeof(Removal)) {
    const auto removal =
        Removal::parse(std::string_view(stored.removals).substr(at, sizeof(Removal)));
    if (removal) entry.removals.push_back(*removal);
  }
  return entry;
}

Result<WallTime> read_server_time(RedisConnection& connection) {
  NPUKIT_TRY(connection.run({{"TIME"}}, default_deadline()));
  NPUKIT_ASSIGN(const auto parts, connection.items(0, 2));
  const auto seconds = parse_integer<std::uint32_t>(parts[0].text);
  const auto microseconds = parse_integer<std::uint32_t>(parts[1].text);
  if (!seconds || !microseconds) return connection.foreign();
  return to_ns(std::chrono::seconds(*seconds) + std::chrono::microseconds(*microseconds));
}

Result<LogPage> read_log(RedisConnection& connection, LogPosition first) {
  const std::string id =
      fmt::format("{}-{}", first >> kSequenceBits, first % (1U << kSequenceBits));
  // The version comes first, so that an entry in the midst of this is noticed by the next poll.
  NPUKIT_TRY(connection.run({{"MGET", kLogVersionKey},
                             {"XRANGE", kLogKey, id, "+", "COUNT", std::to_string(kPageEntries)},
                             {"XLEN", kLogKey}},
                            default_deadline()));
  NPUKIT_ASSIGN(const auto version, connection.items(0, 1));
  // Each entry is an array of its id and of an array with one field and its value.
  constexpr std::size_t kValuesPerEntry = 5;
  const std::span<const Value> reply = connection.reply(1);
  if (reply[0].kind != Value::Kind::Array || (reply.size() - 1) % kValuesPerEntry != 0) {
    return connection.foreign();
  }
  LogPage page{std::string(version[0].text),
               std::cmp_greater_equal(connection.reply(2)[0].number, kMaxLogEntries)};
  for (std::size_t at = 1; at < reply.size(); at += kValuesPerEntry) {
    page.entries.push_back(decode_entry(reply[at + 4].text));
    page.entries.back().mark.position = position_of(reply[at + 1].text);
  }
  page.has_more = page.entries.size() == kPageEntries;
  return page;
}

Status append_to_log(RedisConnection& connection, std::span<const LogEntry> entries) {
  Commands commands;
  for (const LogEntry& entry : entries) {
    commands.add(
        {"XADD", kLogKey, "MAXLEN", std::to_string(kMaxLogEntries), "*", "e", encode_entry(entry)});
  }
  add_new_version(commands, kLogVersionKey);
  return connection.run(commands, default_deadline());
}

}  // namespace npukit::store::directory
