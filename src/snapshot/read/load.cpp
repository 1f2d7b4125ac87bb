// Telling what a file is, and reading it.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/errors.h"
#include "base/file.h"
#include "base/file_kind.h"
#include "base/text.h"
#include "base/text_reader.h"
#include "snapshot/read/document.h"

namespace npukit::snapshot {
namespace {

// These are text, so only a reader that expects no title or comment can tell them by their start.
std::optional<std::string_view> foreign_text_kind(std::string_view head) {
  if (head.starts_with('<')) return "an HTML or XML page";
  if (head.starts_with("(dp")) return "a pickle of protocol 0 (save it with protocol 2 or later)";
  if (head.starts_with("}q")) return "a pickle of protocol 1 (save it with protocol 2 or later)";
  return std::nullopt;
}

bool is_json(std::string_view head) {
  const Result<std::string> text = decode_if_marked(std::string(head), {});
  if (!text) return true;  // Reading it will say why it does not decode.
  const std::string_view start = trim(*text);
  return start.empty() || start.starts_with('{') || start.starts_with('[');
}

// The rest of `input` as UTF-8.
Input::Source text_of(Input& input, const std::string& encoding) {
  const auto bytes = [&input](std::span<char> space) {
    const std::size_t count = input.peek(space.size()).copy(space.data(), space.size());
    input.skip(count);
    return count;
  };
  return [reader = TextReader(bytes, {}, encoding)](std::span<char> space) mutable {
    const Result<std::size_t> count = reader.read(space);
    if (count) return *count;
    const std::string_view cause = trim(count.error().message);
    refuse("{}{}", cause, cause.ends_with("--encoding") ? " (encoding= in Python)" : "");
  };
}

Value read_root(Input& input, Document& document, const std::string& encoding) {
  const std::string_view head = input.peek(4096).substr(0, 4096);
  if (trim(head).empty() && head.size() < 4096) refuse("is empty");
  if (head.starts_with("PK") && head.find("data.pkl") != std::string_view::npos) {
    refuse("is a model checkpoint (a zip archive from torch.save), not a memory snapshot");
  }
  for (const auto kind : {foreign_file_kind(head, true), foreign_text_kind(head)}) {
    if (kind) refuse("is {}, not a memory snapshot", *kind);
  }
  std::optional<Input> text;
  try {
    // An old-style pickle that opens with a global is read only as far as its name.
    const bool names_global = head.starts_with('c') && head.find("\n(") != std::string_view::npos;
    if (head.starts_with('\x80') || names_global) return read_pickle(input, document);
    if (is_json(head)) {
      return read_json(text.emplace(text_of(input, encoding), UINT64_MAX), document);
    }
  } catch (const BadValue& error) {
    refuse("{} (at offset {}{})", error.what(), text ? text->offset() : input.offset(),
           input.gzipped() ? " of the unpacked data" : "");
  }
  refuse("is {}, not a memory snapshot: neither a pickle nor JSON begins at offset 0",
         head.find('\0') == std::string_view::npos ? "text" : "binary data");
}

// Whether gzip data of that size could unpack to more than the limit.
bool could_exceed(std::uint64_t packed_bytes, std::uint64_t max_unpacked) {
  constexpr std::uint64_t kBestDeflateRatio = 1032;
  return packed_bytes > max_unpacked / kBestDeflateRatio;
}

// `preview`, if set, gives the same bytes as `source`. It lets a refusal come before any memory is
// spent on records.
Result<Snapshot> read_snapshot(Input::Source source, Input::Source preview, std::string_view name,
                               std::uint64_t max_unpacked, const std::string& encoding) {
  NPUKIT_TRY(parse_encoding(encoding));
  try {
    if (preview) Input(std::move(preview), max_unpacked).check_unpacked_size();
    Input input(std::move(source), max_unpacked);
    // A byte of a pickle or of JSON can stand for dozens in memory.
    Document document(input.gzipped() ? max_unpacked / 4 : UINT64_MAX);
    const Value root = read_root(input, document, encoding);
    const std::uint64_t bytes = input.offset();
    input.verify();
    return assemble(document, root, bytes);
  } catch (const BadFile& error) {
    return fail(ErrorCode::Corrupt, "{} {}", name, error.what());
  } catch (const std::system_error& error) {
    return fail_errno(error.code().value(), fmt::format("read {}", name));
  }
}

template <typename Read>
std::size_t read_retrying(Read read) {
  ssize_t count = 0;
  while ((count = read()) < 0) {
    if (errno != EINTR) throw std::system_error(errno, std::generic_category());
  }
  return static_cast<std::size_t>(count);
}

}  // namespace

Result<Snapshot> load(const std::string& path, const OnProgress& on_progress,
                      std::uint64_t max_unpacked, const std::string& encoding) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return fail_errno(errno, "open " + path);
  const auto size = static_cast<std::size_t>(status.st_size);
  const auto source = [&, done = std::size_t{0}](std::span<char> space) mutable {
    const auto count =
        read_retrying([&] { return ::read(file.get(), space.data(), space.size()); });
    done += count;
    if (on_progress && size > 0) on_progress(done, size);
    return count;
  };
  Input::Source preview;
  if (S_ISREG(status.st_mode) && could_exceed(size, max_unpacked)) {
    preview = [&, at = off_t{0}](std::span<char> space) mutable {
      const auto count =
          read_retrying([&] { return ::pread(file.get(), space.data(), space.size(), at); });
      at += static_cast<off_t>(count);
      return count;
    };
  }
  return read_snapshot(source, preview, path, max_unpacked, encoding);
}

Result<Snapshot> parse(std::string_view content, std::uint64_t max_unpacked,
                       const std::string& encoding) {
  const Input::Source source = [rest = content](std::span<char> space) mutable {
    const std::size_t count = rest.copy(space.data(), space.size());
    rest.remove_prefix(count);
    return count;
  };
  return read_snapshot(source, could_exceed(content.size(), max_unpacked) ? source : nullptr,
                       "the data", max_unpacked, encoding);
}

}  // namespace npukit::snapshot
