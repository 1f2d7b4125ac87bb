#include "cli/streams.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdlib>

#include "base/environment.h"
#include "base/errors.h"
#include "base/size.h"

namespace npukit::cli {
namespace {

Result<FileDescriptor> write_and_open(const std::string& path,
                                      const std::function<Status(const std::string&)>& write) {
  NPUKIT_TRY(write(path));
  FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (const int error = errno; !file) return fail_errno(error, "open " + path);
  return file;
}

}  // namespace

Status write_output(const std::string& path,
                    const std::function<Status(const std::string&)>& write) {
  if (!is_stdout(path)) return write(path);
  NPUKIT_ASSIGN(const auto folder, make_scratch_folder("npukit-output-"));
  const Result<FileDescriptor> file = write_and_open(folder / "output", write);
  std::error_code ignored;
  std::filesystem::remove_all(folder, ignored);  // Now, for SIGPIPE may end the copy.
  NPUKIT_TRY(file);
  for (;;) {
    NPUKIT_ASSIGN(const std::string part, read_all(file->get(), "the output", kMiB));
    if (part.empty()) return {};
    NPUKIT_TRY(write_all(STDOUT_FILENO, "standard output", part));
  }
}

Result<std::filesystem::path> make_scratch_folder(std::string_view prefix) {
  const std::string parent = environment("TMPDIR").value_or("/tmp");
  std::string path = fmt::format("{}/{}XXXXXX", parent, prefix);
  if (mkdtemp(path.data()) != nullptr) return path;
  const int error = errno;
  return fail_errno(error, "make a folder in " + parent);
}

FileDescriptor divert_stdout() {
  FileDescriptor real(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  dup2(STDERR_FILENO, STDOUT_FILENO);
  return real;
}

}  // namespace npukit::cli
