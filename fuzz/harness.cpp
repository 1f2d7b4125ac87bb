#include "harness.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "base/text.h"

namespace npukit::fuzz {
namespace {

struct TemporaryFolder {
  TemporaryFolder() { require(mkdtemp(path.data()) != nullptr); }
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  std::string path = std::filesystem::temp_directory_path() / "npukit-fuzz-XXXXXX";
};

bool stays_in_folder(std::string_view path) {
  return !path.empty() && path.size() < 200 && path.find('\0') == std::string_view::npos &&
         path.find("..") == std::string_view::npos;
}

// False if a file stands where a folder must, or the reverse.
bool try_write_file(const std::string& path, std::string_view content) {
  std::error_code ignored;
  std::filesystem::create_directories(path.substr(0, path.rfind('/')), ignored);
  const FileDescriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  return file && write_all(file.get(), path, content);
}

}  // namespace

void require(bool holds, std::source_location where) {
  if (holds) return;
  fmt::print(stderr, "{}:{}: the requirement does not hold\n", where.file_name(), where.line());
  std::abort();
}

std::uint64_t take_number(std::string_view& input, std::size_t bytes) {
  std::uint64_t number = 0;
  input.remove_prefix(input.copy(reinterpret_cast<char*>(&number), bytes));
  return number;
}

std::vector<std::string_view> cut_up(std::string_view input) {
  constexpr std::size_t kMaxPieces = 16;  // What a pipe takes without a reader.
  std::vector<std::string_view> pieces;
  while (!input.empty()) {
    const std::size_t choice = static_cast<unsigned char>(input.front()) + input.size();
    const std::size_t size = 1 + choice / 2 % (choice % 2 == 0 ? 3 : 128);
    pieces.push_back(input.substr(0, pieces.size() + 1 < kMaxPieces ? size : input.size()));
    input.remove_prefix(pieces.back().size());
  }
  return pieces;
}

const std::string& empty_folder() {
  static const TemporaryFolder folder;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path)) {
    std::filesystem::remove_all(entry);
  }
  return folder.path;
}

void write_file(const std::string& path, std::string_view content) {
  require(try_write_file(path, content));
}

const std::string& unpack_files(std::string_view input) {
  const std::string& folder = empty_folder();
  for (const std::string_view file : split(input, '\f')) {
    const std::string_view path = file.substr(0, file.find('\n'));
    if (path.size() == file.size() || !stays_in_folder(path)) continue;
    try_write_file(fmt::format("{}/{}", folder, path), file.substr(path.size() + 1));
  }
  return folder;
}

Source Source::file(std::string_view input) {
  Source source(memfd_create("input", MFD_CLOEXEC));
  require(write_all(source.descriptor(), "a file", input).has_value());
  lseek(source.descriptor(), 0, SEEK_SET);
  return source;
}

Source Source::pipe(std::string_view input) {
  std::array<int, 2> ends{};
  require(input.size() <= kMaxPipeBytes && pipe2(ends.data(), O_DIRECT | O_CLOEXEC) == 0);
  const FileDescriptor writer(ends[1]);
  for (const std::string_view piece : cut_up(input)) {
    require(write_all(writer.get(), "a pipe", piece).has_value());
  }
  return Source(ends[0]);
}

std::string Source::path() const { return fmt::format("/proc/self/fd/{}", descriptor()); }

}  // namespace npukit::fuzz
