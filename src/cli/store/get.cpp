#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "base/file.h"
#include "base/output_file.h"
#include "cli/output.h"
#include "cli/store/commands.h"
#include "cli/streams.h"

namespace npukit::cli {
namespace {

struct GetArguments {
  std::string pool;
  NamespaceName space;
  std::string key;
  std::string file;
};

Status write_value(const View& value, int descriptor, const std::string& name) {
  for (const ConstPiece& piece : value.pieces()) {
    NPUKIT_TRY(write_all(descriptor, name, {static_cast<const char*>(piece.data), piece.size}));
  }
  return {};
}

Status save_value(const View& value, const std::string& path) {
  std::error_code missing;
  if (std::filesystem::is_other(path, missing)) {  // A pipe or a device cannot be replaced.
    const FileDescriptor stream(open(path.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC));
    if (const int error = errno; !stream) return fail_errno(error, "open " + path);
    return write_value(value, stream.get(), path);
  }
  // KV blocks reveal prompts, so a new file is as private as the pool.
  NPUKIT_ASSIGN(const auto file, OutputFile::create(path, true, 0600));
  NPUKIT_TRY(write_value(value, file->descriptor(), path));
  return file->commit();
}

std::string to_hex(const View& value) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  for (const ConstPiece& piece : value.pieces()) {
    for (const auto byte : std::span(static_cast<const unsigned char*>(piece.data), piece.size)) {
      hex += {kDigits[byte >> 4], kDigits[byte & 15]};
    }
  }
  return hex;
}

Result<ExitStatus> run_get(const GetArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool, arguments.space));
  const auto value = store.view(arguments.key);
  if (!value && value.error().code == ErrorCode::NotFound) {
    Error miss = missing_key(store, arguments.key);
    if (store.why(arguments.key).value_or(KeyState::Unknown) == KeyState::Unreachable)
      miss.message +=
          " within reach, though another host or a disk may have it (see `npukit doctor`)";
    return Failure(std::move(miss));
  }
  NPUKIT_TRY(value);

  Json report = {{"key", arguments.key}, {"size", value->size()}};
  if (!arguments.file.empty() && !is_stdout(arguments.file)) {
    NPUKIT_TRY(save_value(*value, arguments.file));
    report["path"] = arguments.file;
  } else if (json) {
    report["value_hex"] = to_hex(*value);
  } else {
    NPUKIT_TRY(write_value(*value, STDOUT_FILENO, "standard output"));
  }
  if (json) print_json(report);
  return ExitStatus::Done;
}

}  // namespace

void add_get(Command store) {
  const auto arguments = std::make_shared<GetArguments>();
  on_namespace(
      store.command("get", "Write out a key's value", "npukit store get block-0 block.bin"),
      *arguments)
      .parsed("KEY", into(arguments->key, parse_key), "A stored key", Need::Required)
      .text("FILE", arguments->file, "The file to write, or - for standard output (the default)")
      .text("-o,--output FILE", arguments->file, "The same, as other commands spell it")
      .not_both("FILE", "--output")
      .implied_force()
      .runs(with(arguments, run_get));
}

}  // namespace npukit::cli
