#include "topology/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "base/errors.h"
#include "base/file.h"
#include "base/size.h"
#include "base/text.h"
#include "base/text_reader.h"

namespace npukit::topology {
namespace {

// /proc/interrupts has 11 bytes for each CPU and interrupt: 35 MB with 640 and 5,000.
constexpr std::size_t kMaxTextBytes = 256 * kMiB;

}  // namespace

Result<std::string> read_text(const std::string& path) {
  NPUKIT_ASSIGN(std::string text, read_file(path, kMaxTextBytes));
  if (text.size() > kMaxTextBytes) {
    return fail(ErrorCode::InvalidArgument, "{} is larger than {}", path,
                format_size(kMaxTextBytes));
  }
  NPUKIT_ASSIGN(text, decode_if_marked(std::move(text), path));
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  if (text.find(kNoBreakSpace) != std::string::npos) {
    std::size_t kept = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
      const bool is_space = std::string_view(text).substr(at).starts_with(kNoBreakSpace);
      text[kept++] = is_space ? ' ' : text[at];
      if (is_space) ++at;
    }
    text.resize(kept);
  }
  // CRLF leaves an empty line, which every reader skips.
  for (auto at = text.find('\r'); at != std::string::npos; at = text.find('\r', at))
    text[at] = '\n';
  return text;
}

CpuSet read_list(const std::string& path) {
  return parse_cpu_list(read_text(path).value_or("")).value_or(CpuSet{});
}

Status write_text(const std::string& path, std::string_view content) {
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));
  if (const int error = errno; !file) return fail_errno(error, "write to " + path);
  return write_all(file.get(), path, content);
}

Status make_folders(const std::string& path, unsigned mode) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string folder = path.substr(0, end);
    if (access(folder.c_str(), F_OK) == 0 || mkdir(folder.c_str(), mode) == 0) continue;
    if (const int error = errno; error != EEXIST) return fail_errno(error, "make folder " + folder);
  }
  return {};
}

std::vector<std::string> names_in(const std::string& folder) {
  const auto close = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close)> listing(opendir(folder.c_str()));
  std::vector<std::string> names;
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::vector<int> numbers_in(const std::string& folder, std::string_view prefix) {
  std::vector<int> numbers;
  for (const std::string_view name : names_in(folder)) {
    if (!name.starts_with(prefix)) continue;
    if (const auto number = parse_integer<int>(name.substr(prefix.size()))) {
      numbers.push_back(*number);
    }
  }
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

std::string pci_folder(std::string_view address, const std::string& root) {
  return fmt::format("{}/sys/bus/pci/devices/{}", root, lower_case(address));
}

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (const std::string_view part : split(trim(text), '\t')) {
    for (const std::string_view word : split(part, ' ')) words.push_back(word);
  }
  return words;
}

}  // namespace npukit::topology
