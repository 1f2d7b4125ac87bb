// Deciding what goes to standard output.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <functional>
#include <string>

#include "base/file.h"

namespace npukit::cli {

inline bool is_stdout(std::string_view path) { return path == "-" || path == "/dev/stdout"; }

// Has `write` make the file. If `path` is standard output, a pipe or a device, it is given a name
// in a scratch folder instead, since SQLite needs one, and the whole file is then copied out.
Status write_output(const std::string& path,
                    const std::function<Status(const std::string&)>& write);

// A new private folder in $TMPDIR, whose name begins with `prefix`. The caller removes it.
Result<std::filesystem::path> make_scratch_folder(std::string_view prefix);

// Sends what libraries and other programs print to stderr, and gives the real standard output.
FileDescriptor divert_stdout();

// With --json, standard output is for the one object, so it is diverted while `work` runs.
template <typename Work>
auto apart_from_json(bool json, const Work& work) {
  const FileDescriptor real = json ? divert_stdout() : FileDescriptor();
  auto result = work();
  if (real) dup2(real.get(), STDOUT_FILENO);
  return result;
}

}  // namespace npukit::cli
