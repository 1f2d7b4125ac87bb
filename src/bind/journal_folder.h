// The folder that holds one user's journals.
#pragma once

#include "base/file.h"
#include "bind/journal.h"

namespace npukit::bind {

// Holds the folder's lock, so masks are read, recorded and changed by one caller at a time.
class JournalFolder {
 public:
  // Makes the folder if need be, and waits for its lock.
  static Result<JournalFolder> lock();

  JournalFolder(JournalFolder&&) = default;
  JournalFolder& operator=(JournalFolder&&) = delete;
  ~JournalFolder();

  struct Contents {
    std::vector<Journal> journals;      // Also those of ended processes and earlier boots.
    std::vector<std::string> problems;  // One for each file that cannot be read.
  };
  [[nodiscard]] Contents read() const;

  // NotFound unless this very process has a journal.
  [[nodiscard]] Result<Journal> read(const Thread& process) const;

  // Whole or not at all, even if the caller is killed.
  [[nodiscard]] Status write(const Journal& journal) const;
  void remove(const Journal& journal) const;

 private:
  JournalFolder(std::string path, FileDescriptor lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  [[nodiscard]] Result<Journal> read_named(const std::string& name) const;

  std::string path_;
  FileDescriptor lock_;
};

}  // namespace npukit::bind
