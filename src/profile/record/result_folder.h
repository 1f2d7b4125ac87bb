// The folder that a recording goes to.
#pragma once

#include <filesystem>

#include "base/file.h"
#include "npukit/error.h"

namespace npukit::profile {

// Holds a shared lock on the folder, by which the ranks of a job tell live results from old ones.
class ResultFolder {
 public:
  // Renames a folder that holds anything, and that nobody is recording to, to PATH.N.
  static Result<ResultFolder> claim(const std::filesystem::path& path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  // Gives up the claim, and says whether it was the last one. If so, an empty folder is removed.
  bool leave();

 private:
  ResultFolder(std::filesystem::path path, FileDescriptor lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  std::filesystem::path path_;
  FileDescriptor lock_;
};

}  // namespace npukit::profile
