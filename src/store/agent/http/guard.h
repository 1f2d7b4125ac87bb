// Decides who may use the routes that show keys or change state.
#pragma once

#include <string>

#include "store/agent/http/message.h"
#include "store/agent/http/server.h"

namespace npukit::store::http {

class Guard {
 public:
  static Result<Guard> make(const HttpOptions& options);

  // The error says what the client must do, and is fit to send to it.
  [[nodiscard]] Status admit(const Request& request) const;
  // Tells whether it lets in anyone who can connect from the network.
  [[nodiscard]] bool is_open() const { return rule_ == Rule::Anyone && !loopback_only_; }

 private:
  enum class Rule { Anyone, Token, OwnUserOrToken };

  Guard(Rule rule, std::string token, bool loopback_only)
      : rule_(rule), token_(std::move(token)), loopback_only_(loopback_only) {}

  Rule rule_;
  std::string token_;
  bool loopback_only_;
};

}  // namespace npukit::store::http
