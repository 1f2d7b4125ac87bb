// A file or an empty folder that must not outlast its owner.
#pragma once

#include <string>

namespace npukit {

// The path is removed by the destructor, or by SIGINT, SIGTERM, SIGHUP or SIGXFSZ if the program
// does not handle those itself. The newest goes first. For one thread only.
class TransientPath {
 public:
  explicit TransientPath(std::string path);
  TransientPath(const TransientPath&) = delete;
  TransientPath& operator=(const TransientPath&) = delete;
  ~TransientPath();

  [[nodiscard]] const std::string& get() const { return path_; }

 private:
  std::string path_;
};

}  // namespace npukit
