// JSON, read as a stream: a snapshot repeats every frame in full, so the text can be gigabytes.
#include <nlohmann/json.hpp>

#include "snapshot/read/document.h"

namespace npukit::snapshot {
namespace {

// Refuses a long string before the parser has gathered all of it.
class Characters {
 public:
  explicit Characters(Input& input) : input_(input) {}

  bool at_end() { return input_.peek(1).empty(); }

  char next() {
    if (++token_bytes_ > 6 * kMaxTextBytes)
      throw BadValue("has a string above the limit of 16 MiB");
    return input_.take(1)[0];
  }

  void token_ended() { token_bytes_ = 0; }

 private:
  Input& input_;
  std::size_t token_bytes_ = 0;
};

// The parser reads each position once, so reading is what advances.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  char operator*() const { return characters->next(); }
  Cursor& operator++() { return *this; }
  bool operator==(const Cursor& /*end*/) const { return characters->at_end(); }

  Characters* characters;
};

class Handler {
 public:
  Handler(Characters& characters, Document& document)
      : characters_(characters), document_(document) {}

  bool null() { return add({}); }
  bool boolean(bool value) { return add({Kind::Bool, value}); }
  bool number_integer(std::int64_t value) { return add(document_.integer(value)); }
  bool number_unsigned(std::uint64_t value) { return add(document_.unsigned_integer(value)); }
  bool number_float(double value, const std::string& /*text*/) {
    return add(document_.real(value));
  }
  bool string(const std::string& value) {
    if (value.size() > kMaxTextBytes) throw BadValue("has a string above the limit of 16 MiB");
    return add(document_.text(value));
  }
  bool key(const std::string& value) { return string(value); }
  bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_object(std::size_t /*size*/) { return start(); }
  bool start_array(std::size_t /*size*/) { return start(); }
  bool end_object() { return finish(Kind::Map); }
  bool end_array() { return finish(Kind::List); }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const std::exception& error) {
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    if (const auto dash = cause.find(" - "); dash != std::string_view::npos)
      cause.remove_prefix(dash + 3);
    if (characters_.at_end() && depth_ > 0 && !cause.starts_with("unexpected '"))
      throw BadValue("is truncated: its JSON ends early");
    throw BadValue(fmt::format("is not valid JSON: {:.200}", cause));
  }

  [[nodiscard]] Value root() const { return levels_[0].at(0); }

 private:
  bool add(Value value) {
    characters_.token_ended();
    document_.reserve_more(levels_[depth_], 1);
    levels_[depth_].push_back(value);
    return true;
  }

  bool start() {
    if (depth_ == kMaxDepth)
      throw BadValue(fmt::format("is nested more than {} levels deep", kMaxDepth));
    levels_[++depth_].clear();
    return true;
  }

  bool finish(Kind kind) { return add(document_.container(kind, std::move(levels_[depth_--]))); }

  Characters& characters_;
  Document& document_;
  std::array<std::vector<Value>, kMaxDepth + 1> levels_;
  std::size_t depth_ = 0;
};

}  // namespace

Value read_json(Input& input, Document& document) {
  Characters characters(input);
  Handler handler(characters, document);
  nlohmann::json::sax_parse(Cursor{&characters}, Cursor{&characters}, &handler);
  return handler.root();
}

}  // namespace npukit::snapshot
