// A file that appears whole or not at all.
#pragma once

#include <fmt/format.h>

#include <memory>

#include "base/errors.h"
#include "base/file.h"

namespace npukit {

// The content goes to a temporary file beside the target. Unless commit() succeeds, that is
// removed: by the destructor, or by SIGINT, SIGTERM or SIGHUP. For one thread only.
class OutputFile {
 public:
  static Result<std::unique_ptr<OutputFile>> create(const std::string& path, bool replace);
  static Status check_target(const std::string& path, bool replace);

  OutputFile(std::string path, std::string temporary, FileDescriptor file, bool replace);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // A failed write is reported by finish() and commit().
  void write(std::string_view bytes) {
    buffer_ += bytes;
    if (buffer_.size() >= kFlushBytes) flush();
  }
  template <typename... Args>
  void print(fmt::format_string<Args...> format, Args&&... args) {
    write(fmt::format(format, std::forward<Args>(args)...));
  }

  // For a library that writes the file itself.
  [[nodiscard]] const std::string& temporary_path() const { return temporary_; }

  // Puts the content on disk and closes the file, still under its temporary name.
  Status finish();
  Status commit();

 private:
  static constexpr std::size_t kFlushBytes = 1 << 18;

  void flush();

  std::string path_;
  std::string temporary_;
  FileDescriptor file_;
  bool replace_;
  std::string buffer_;
  Status status_;
};

}  // namespace npukit
