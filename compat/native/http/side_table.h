// Launch scripts leave text here for one another. It is not cached, and ends with the server.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "base/size.h"
#include "npukit/error.h"

namespace npukit::memcache {

class SideTable {
 public:
  static constexpr std::size_t kMaxEntries = 16384;
  static constexpr std::size_t kMaxBytes = 64 * kMiB;

  Status put(const std::string& key, std::string_view value);
  Result<std::string> get(const std::string& key);
  Status remove(const std::string& key);

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> entries_;
  std::size_t bytes_ = 0;
};

}  // namespace npukit::memcache
