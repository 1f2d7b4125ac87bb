// What a profile's database says of the host.
#pragma once

#include <map>
#include <string>

#include "npukit/error.h"
#include "profile/read/id_map.h"
#include "profile/read/numbers.h"

namespace npukit::profile {

struct HostTables {
  // The calls into CANN that have one level and one name. Both are ids.
  struct Calls {
    std::uint64_t count = 0;
    Nanoseconds time = 0;
    Nanoseconds longest = 0;
  };

  std::map<std::pair<std::int64_t, std::int64_t>, Calls> calls;
  // When each task was launched, by its connection id. PyTorch's time is the better, since CANN's
  // call comes later, from a queue.
  IdMap<Nanoseconds> torch_launches;
  IdMap<Nanoseconds> cann_launches;
};

// It opens the file itself, so that it can run beside the reading of the tasks.
Result<HostTables> read_host_tables(const std::string& path, bool with_launches);

}  // namespace npukit::profile
