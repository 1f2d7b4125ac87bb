#include "profile/analysis/csv.h"

#include <algorithm>

#include "base/errors.h"
#include "profile/analysis/byte_mask.h"

namespace npukit::profile {
namespace {

constexpr std::size_t kFirstBufferBytes = 256 * kKiB;

// Bit i is the parity of bits 0 to i: given the quotes, that marks what is between them.
std::uint64_t running_parity(std::uint64_t bits) {
  for (int shift = 1; shift < 64; shift *= 2) bits ^= bits << shift;
  return bits;
}

// As trim(), which is too slow for every cell.
std::string_view without_space(std::string_view text) {
  const auto is_space = [](char c) { return static_cast<unsigned char>(c) <= ' '; };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

}  // namespace

CsvReader::CsvReader(TextInput input)
    : input_(std::move(input)), buffer_(kFirstBufferBytes + kBlockBytes) {}

Result<CsvReader> CsvReader::open(const std::string& path) {
  NPUKIT_ASSIGN(TextInput input, TextInput::open(path));
  CsvReader reader(std::move(input));
  NPUKIT_TRY(reader.refill());
  return reader;
}

void CsvReader::configure(char separator, std::size_t cells) {
  separator_ = separator;
  cell_ends_.resize(cells);
  unescaped_.resize(cells);
}

Status CsvReader::refill() {
  const std::size_t kept = size_ - next_;
  if (kept >= kMostRowBytes) {
    return fail(ErrorCode::Corrupt, "{}, line {}: the row is over {}; is a quote left open?",
                input_.path(), line_ + 1, format_size(kMostRowBytes));
  }
  std::memmove(buffer_.data(), &buffer_[next_], kept);
  if (kept > buffer_.size() / 2) buffer_.resize(2 * buffer_.size());
  NPUKIT_ASSIGN(const std::size_t count,
                input_.read({&buffer_[kept], buffer_.size() - kBlockBytes - kept}));
  next_ = 0;
  size_ = kept + count;
  std::memset(&buffer_[size_], 0, kBlockBytes);
  return {};
}

void CsvReader::end_row_at(std::size_t end) {
  row_ = next_;
  row_end_ = end;
  next_ = std::min(size_, end + (buffer_[end] == '\r' && buffer_[end + 1] == '\n' ? 2 : 1));
  ++line_;
}

void CsvReader::skip_line() {
  end_row_at(next_ + std::min(ahead().find_first_of("\r\n"), ahead().size()));
}

bool CsvReader::scan_row() {
  const std::size_t wanted = cell_ends_.size();
  std::size_t* const ends = cell_ends_.data();
  std::size_t cells = 0;
  std::size_t end = size_;
  std::uint64_t quoted = 0;
  for (std::size_t at = next_; at < end; at += kBlockBytes) {
    const char* const block = &buffer_[at];
    quoted = running_parity(byte_mask(block, '"')) ^ (0 - (quoted >> 63));
    std::uint64_t separators = byte_mask(block, separator_) & ~quoted;
    if (const auto line_ends = (byte_mask(block, '\n') | byte_mask(block, '\r')) & ~quoted) {
      end = at + std::countr_zero(line_ends);
      separators &= line_ends ^ (line_ends - 1);
    }
    for (; separators != 0 && cells < wanted; separators &= separators - 1) {
      ends[cells++] = at + std::countr_zero(separators);
    }
    cells += std::popcount(separators);
  }
  // The last byte may be half of a CRLF.
  if (end + 1 >= size_ && !input_.at_end()) return false;
  if (cells < wanted) ends[cells] = end;
  cell_count_ = cells + 1;
  in_quotes_ = end == size_ && (quoted >> 63) != 0;
  end_row_at(end);
  return true;
}

Result<bool> CsvReader::next_row() {
  while (next_ < size_ || !input_.at_end()) {
    if (scan_row()) return true;
    NPUKIT_TRY(refill());
  }
  return false;
}

void CsvReader::preview(const std::function<void()>& visit) {
  const std::size_t next = next_;
  const std::size_t line = line_;
  while (next_ < size_ && scan_row()) visit();
  next_ = next;
  line_ = line;
}

std::string_view CsvReader::cell(std::size_t index) {
  if (index >= cell_count_) return {};
  const std::size_t start = index == 0 ? row_ : cell_ends_[index - 1] + 1;
  std::string_view text = without_space({&buffer_[start], cell_ends_[index] - start});
  if (text.size() < 2 || text.front() != '"' || text.back() != '"') return text;
  text = without_space(text.substr(1, text.size() - 2));
  if (text.find('"') == std::string_view::npos) return text;
  std::string& plain = unescaped_[index];
  plain.clear();
  for (std::size_t i = 0; i < text.size(); i += text[i] == '"' ? 2 : 1) plain += text[i];
  return plain;
}

}  // namespace npukit::profile
