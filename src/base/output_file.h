// A file that appears whole or not at all.
#pragma once

#include <fmt/format.h>

#include <memory>

#include "base/errors.h"
#include "base/file.h"
#include "base/transient_path.h"

namespace npukit {

// The content goes to a temporary file beside the target, which is removed unless commit()
// succeeds. A file that is replaced passes on its mode and owner. For one thread only.
class OutputFile {
 public:
  // `new_mode` is for a file that replaces none, less the umask.
  static Result<std::unique_ptr<OutputFile>> create(const std::string& path, bool replace,
                                                    unsigned new_mode = 0666);
  static Status check_target(const std::string& path, bool replace);

  OutputFile(std::string path, std::string temporary, FileDescriptor file, bool replace);

  // A failed write is reported by finish() and commit().
  void write(std::string_view bytes) {
    buffer_ += bytes;
    if (buffer_.size() >= kFlushBytes) flush();
  }
  template <typename... Args>
  void print(fmt::format_string<Args...> format, Args&&... args) {
    write(fmt::format(format, std::forward<Args>(args)...));
  }

  // For a writer with a buffer of its own, or a library that opens the file itself.
  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] const std::string& temporary_path() const { return temporary_.get(); }

  // Puts the content on disk and closes the file, still under its temporary name.
  Status finish();
  Status commit();

 private:
  static constexpr std::size_t kFlushBytes = 1 << 18;

  void flush();

  std::string path_;
  TransientPath temporary_;
  FileDescriptor file_;
  bool replace_;
  std::string buffer_;
  Status status_;
};

}  // namespace npukit
