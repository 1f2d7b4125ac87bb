// The cluster's removals are a stream in the directory. All times here are on the server's clock.
#pragma once

#include "store/core/removal.h"
#include "store/tiers/remote/directory/connection.h"

namespace npukit::store::directory {

inline constexpr std::size_t kMaxLogEntries = 65536;
inline constexpr std::size_t kRemovalsPerEntry = 32;

// A host that finds the log lost tells the others how far it had come in the old one.
struct Testimony {
  std::uint64_t host_id = 0;  // It is 0 in an entry of removals.
  bool is_sure = false;       // It has missed no removal.
  WallTime left_at = 0;
  LogMark last_removal;

  void fields(auto& archive) { archive(host_id, is_sure, left_at, last_removal); }
};

struct LogEntry {
  LogMark mark;  // The server gives the position.
  Testimony testimony;
  std::vector<Removal> removals;
};

struct LogPage {
  std::string version;
  bool is_trimmed = false;  // The log has dropped its oldest entries.
  bool has_more = false;
  std::vector<LogEntry> entries;
};

Result<WallTime> read_server_time(RedisConnection& connection);
// The entry at `first` is included, if it is still there.
Result<LogPage> read_log(RedisConnection& connection, LogPosition first);
Status append_to_log(RedisConnection& connection, std::span<const LogEntry> entries);

// Any bytes give an entry, with its times in range. Removals that are damaged are left out.
std::string encode_entry(const LogEntry& entry);
LogEntry decode_entry(std::string_view bytes);

}  // namespace npukit::store::directory
