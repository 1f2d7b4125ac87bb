#include "base/file_kind.h"

#include <array>

namespace npukit {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view bytes;
  std::string_view kind;
  std::size_t offset = 0;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", "a model checkpoint in torch.save's old format"},
    {"PK\x03\x04", "a zip archive or a workbook (unpack it, or save it as CSV)"},
    {"PK\x05\x06", "an empty zip archive"},
    {"\xD0\xCF\x11\xE0", "an Excel workbook (save it as CSV)"},
    {"SQLite format", "an SQLite database"},
    {"PAR1", "a Parquet file"},
    {"\x93NUMPY", "a NumPy array"},
    {"GGUF\2", "a GGUF model"},
    {"GGUF\3", "a GGUF model"},
    {"\177ELF", "a program"},
    {"\x89PNG\r", "a PNG image"},
    {"BZh", "bzip2 data (unpack it first)"},
    {"\3757zXZ", "xz data (unpack it first)"},
    {"\x28\xb5\x2f\xfd", "zstd data (unpack it first)"},
    {"version https://git-lfs", "a Git LFS pointer (run git lfs pull)"},
    {"\0\0\0\0{\""sv, "a safetensors model checkpoint", 4},
    {"\0ustar"sv, "a tar archive (unpack it first)", 256},
});

}  // namespace

std::optional<std::string_view> foreign_file_kind(std::string_view head, bool is_inflated) {
  if (head.starts_with("\x1f\x8b")) {
    return is_inflated ? "gzipped twice (unpack it once)" : "gzip data (unpack it first)";
  }
  for (const auto& [bytes, kind, offset] : kSignatures) {
    if (offset <= head.size() && head.substr(offset).starts_with(bytes)) return kind;
  }
  return std::nullopt;
}

}  // namespace npukit
