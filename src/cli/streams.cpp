#include "cli/streams.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdlib>

#include "base/environment.h"
#include "base/errors.h"
#include "base/size.h"
#include "base/transient_path.h"

namespace npukit::cli {
namespace {

// The file has no name any more, for SIGPIPE may end the program that reads it.
Result<FileDescriptor> write_in_scratch(const std::function<Status(const std::string&)>& write) {
  NPUKIT_ASSIGN(const auto scratch, make_scratch_folder("npukit-output-"));
  const TransientPath folder(scratch);
  const TransientPath path(scratch / "output");
  NPUKIT_TRY(write(path.get()));
  FileDescriptor file(open(path.get().c_str(), O_RDONLY | O_CLOEXEC));
  if (const int error = errno; !file) return fail_errno(error, "open " + path.get());
  return file;
}

Status copy_out(const FileDescriptor& file, int stream, const std::string& name) {
  for (;;) {
    NPUKIT_ASSIGN(const std::string part, read_all(file.get(), "the output", kMiB));
    if (part.empty()) return {};
    NPUKIT_TRY(write_all(stream, name, part));
  }
}

}  // namespace

Status write_output(const std::string& path,
                    const std::function<Status(const std::string&)>& write) {
  std::error_code missing;
  const auto kind = std::filesystem::status(path, missing);
  if (!is_stdout(path) && !is_fifo(kind) && !is_character_file(kind)) return write(path);
  NPUKIT_ASSIGN(const FileDescriptor file, write_in_scratch(write));
  if (is_stdout(path)) return copy_out(file, STDOUT_FILENO, "standard output");
  const FileDescriptor stream(open(path.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC));
  if (const int error = errno; !stream) return fail_errno(error, "open " + path);
  return copy_out(file, stream.get(), path);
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
