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

  // Gives up the claim, and says whether it was the last one. If so, a folder that it made
  // and that is still empty is removed.
  bool leave();
  [[nodiscard]] bool has_results() const;

 private:
  ResultFolder(std::filesystem::path path, FileDescriptor lock, bool is_new)
      : path_(std::move(path)), lock_(std::move(lock)), is_new_(is_new) {}

  std::filesystem::path path_;
  FileDescriptor lock_;
  bool is_new_;
};

}  // namespace npukit::profile
