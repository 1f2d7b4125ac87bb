// What the fuzz targets share. A target takes any bytes, and aborts if a parser breaks a promise.
#pragma once

#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace npukit::fuzz {

using Target = void(std::string_view input);
Target fuzz_directory, fuzz_disk, fuzz_host, fuzz_profile, fuzz_records, fuzz_snapshot, fuzz_trace,
    fuzz_values, fuzz_wire;

void require(bool holds, std::source_location where = std::source_location::current());

// Removes the first bytes of `input`, and gives them as a little-endian number.
std::uint64_t take_number(std::string_view& input, std::size_t bytes);

// At most 16 pieces that add up to `input`. The bytes choose the cuts, so a run can be repeated.
std::vector<std::string_view> cut_up(std::string_view input);

// A folder of this process's own, which each call empties.
const std::string& empty_folder();

// Makes the folders above it too.
void write_file(const std::string& path, std::string_view content);

// Unpacks files into empty_folder(). Form feeds separate them, and the first line of each is its
// path.
const std::string& unpack_files(std::string_view input);

// A path that gives these bytes for as long as it lives.
class Source {
 public:
  static Source file(std::string_view input);
  // A pipe, whose reads end where cut_up() cuts. It holds kMaxPipeBytes at most.
  static Source pipe(std::string_view input);
  static constexpr std::size_t kMaxPipeBytes = 4096;

  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] std::string path() const;

 private:
  explicit Source(int descriptor) : file_(descriptor) {}

  FileDescriptor file_;
};

}  // namespace npukit::fuzz
