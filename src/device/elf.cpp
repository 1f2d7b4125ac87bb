#include "device/elf.h"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <optional>

#include "base/file.h"

namespace npukit::device {
namespace {

template <typename Record>
std::optional<Record> read_at(const FileDescriptor& file, std::uint64_t offset) {
  Record record{};
  const ssize_t count = pread(file.get(), &record, sizeof record, static_cast<off_t>(offset));
  return count == sizeof record ? std::optional(record) : std::nullopt;
}

std::string name_at(const FileDescriptor& file, std::uint64_t offset) {
  std::array<char, NAME_MAX + 1> name{};
  return pread(file.get(), name.data(), NAME_MAX, static_cast<off_t>(offset)) > 0 ? name.data()
                                                                                  : "";
}

std::vector<Elf64_Phdr> segments_of(const FileDescriptor& file) {
  const auto header = read_at<Elf64_Ehdr>(file, 0);
  if (!header || std::memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
      header->e_ident[EI_CLASS] != ELFCLASS64) {
    return {};
  }
  std::vector<Elf64_Phdr> segments;
  for (std::size_t i = 0; i < header->e_phnum; ++i) {
    const auto segment = read_at<Elf64_Phdr>(file, header->e_phoff + i * sizeof(Elf64_Phdr));
    if (!segment) return {};
    segments.push_back(*segment);
  }
  return segments;
}

}  // namespace

std::vector<std::string> needed_libraries(const std::filesystem::path& library) {
  const FileDescriptor file(open(library.c_str(), O_RDONLY | O_CLOEXEC));
  const std::vector<Elf64_Phdr> segments = segments_of(file);
  const auto dynamic = std::ranges::find(segments, Elf64_Word{PT_DYNAMIC}, &Elf64_Phdr::p_type);
  if (dynamic == segments.end()) return {};

  std::vector<std::uint64_t> name_offsets;
  std::uint64_t strings_address = 0;
  for (std::uint64_t at = 0; at < dynamic->p_filesz; at += sizeof(Elf64_Dyn)) {
    const auto entry = read_at<Elf64_Dyn>(file, dynamic->p_offset + at);
    if (!entry) return {};
    if (entry->d_tag == DT_NULL) break;
    if (entry->d_tag == DT_NEEDED) name_offsets.push_back(entry->d_un.d_val);
    if (entry->d_tag == DT_STRTAB) strings_address = entry->d_un.d_ptr;
  }
  const auto holder = std::ranges::find_if(segments, [&](const Elf64_Phdr& segment) {
    return segment.p_type == PT_LOAD && strings_address - segment.p_vaddr < segment.p_filesz;
  });
  if (holder == segments.end()) return {};

  const std::uint64_t strings = holder->p_offset + (strings_address - holder->p_vaddr);
  std::vector<std::string> names;
  for (const std::uint64_t offset : name_offsets) {
    if (std::string name = name_at(file, strings + offset); !name.empty()) {
      names.push_back(std::move(name));
    }
  }
  return names;
}

}  // namespace npukit::device
