#include "profile/read/database_host.h"

#include "base/errors.h"
#include "profile/read/sqlite.h"

namespace npukit::profile {
namespace {

Status read_cann_calls(SqliteFile& file, bool with_launches, HostTables& host) {
  return file.scan("CANN_API", {"startNs", "endNs", "type?", "name", "connectionId?"},
                   [&](const SqliteRow& row) {
                     const Nanoseconds start = row.integer(0);
                     const Nanoseconds end = row.integer(1);
                     if (start < 0 || end < start || end > kMaxTime) return;
                     HostTables::Calls& calls = host.calls[{row.integer(2), row.integer(3)}];
                     ++calls.count;
                     calls.time = std::min(calls.time + (end - start), kMaxTime);
                     calls.longest = std::max(calls.longest, end - start);
                     if (!with_launches) return;
                     if (const std::int64_t id = row.integer(4); id >= 0)
                       host.cann_launches.add(id, start);
                   });
}

// PyTorch's calls have ids of their own, each of which stands for one or more of CANN's.
Status read_torch_launches(SqliteFile& file, HostTables& host) {
  constexpr std::int64_t kQueueCall = 50002;  // Its ids join the two ends of the queue instead.
  IdMap<Nanoseconds> calls;
  NPUKIT_TRY(
      file.scan("PYTORCH_API", {"startNs", "connectionId?", "type?"}, [&](const SqliteRow& row) {
        const std::int64_t id = row.integer(1);
        if (id >= 0 && row.integer(2) != kQueueCall) calls.add(id, row.integer(0));
      }));
  calls.sort();
  return file.scan("CONNECTION_IDS", {"id", "connectionId"}, [&](const SqliteRow& row) {
    if (const Nanoseconds* const start = calls.find(row.integer(0))) {
      host.torch_launches.add(row.integer(1), *start);
    }
  });
}

}  // namespace

Result<HostTables> read_host_tables(const std::string& path, bool with_launches) {
  NPUKIT_ASSIGN(SqliteFile file, SqliteFile::open(path));
  HostTables host;
  NPUKIT_TRY(read_cann_calls(file, with_launches, host));
  if (with_launches) NPUKIT_TRY(read_torch_launches(file, host));
  host.torch_launches.sort();
  host.cann_launches.sort();
  return host;
}

}  // namespace npukit::profile
