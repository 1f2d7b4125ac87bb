// What came of a command on the keys that its user named.
#pragma once

#include "cli/messages.h"
#include "cli/store/commands.h"

namespace npukit::cli {

struct KeyTally {
  // Reports a missing key and goes on. Any other failure is returned.
  Status add(const Store& store, const std::string& key, const Status& status) {
    if (status) {
      ++done;
      return {};
    }
    if (status.error().code != ErrorCode::NotFound) return status;
    print_error(missing_key(store, key).message);
    missing.push_back(key);
    return {};
  }

  [[nodiscard]] ExitStatus exit_status() const {
    return missing.empty() ? ExitStatus::Done : ExitStatus::Failed;
  }

  std::uint64_t done = 0;
  std::vector<std::string> missing;
};

}  // namespace npukit::cli
