// Calls into a vendor's library, whose result is a code with 0 for success.
#pragma once

#include "base/errors.h"
#include "device/library.h"

namespace npukit::device {

// The base of a table of Symbols. `Api::describe(name, code)` puts a failure into words.
template <typename Api>
class CheckedCalls {
 public:
  template <typename Signature, typename... Args>
  Status call(const Symbol<Signature>& symbol, Args... args) const {
    const auto code = symbol(args...);
    if (code != 0) return Failure(static_cast<const Api&>(*this).describe(symbol.name, code));
    return {};
  }

 private:
  CheckedCalls() = default;
  friend Api;
};

}  // namespace npukit::device
