// Streaming a JSON file, whose numbers stay text so that no digit is lost.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "profile/read/discovery.h"

namespace npukit::profile {

// A call that returns false ends the parse, and sets `problem` first.
class JsonHandler : public nlohmann::json::json_sax_t {
 public:
  static constexpr int kMaxDepth = 64;

  bool null() final { return value("null", false); }
  bool boolean(bool truth) final { return value(truth ? "true" : "false", false); }
  bool number_integer(std::int64_t number) final { return value(std::to_string(number), false); }
  bool number_unsigned(std::uint64_t number) final { return value(std::to_string(number), false); }
  bool number_float(double /*rounded*/, const std::string& text) final {
    return value(text, false);
  }
  bool string(std::string& text) final { return value(text, true); }
  bool binary(binary_t& /*bytes*/) final { return false; }
  bool start_object(std::size_t /*size*/) final { return enter('{'); }
  bool start_array(std::size_t /*size*/) final { return enter('['); }
  bool end_object() final { return leave('}'); }
  bool end_array() final { return leave(']'); }
  bool parse_error(std::size_t byte, const std::string& token,
                   const nlohmann::json::exception& error) final;

  std::string problem;  // It follows the file's name in a message.

 protected:
  virtual bool value(const std::string& text, bool is_string) = 0;
  virtual bool open(char bracket) = 0;
  virtual bool close(char bracket) = 0;
  // The open brackets. In open() and close(), it is the count before the call's own takes effect.
  [[nodiscard]] int depth() const { return depth_; }

 private:
  bool enter(char bracket);
  bool leave(char bracket);

  int depth_ = 0;
};

// Says whether the file is whole, as opposed to cut off. NotFound if it is empty.
Result<bool> parse_json(const File& file, JsonHandler& handler);

}  // namespace npukit::profile
