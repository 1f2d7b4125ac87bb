// What each request is answered with. The forms are those of MemCache's meta service.
#pragma once

#include <string>

#include "npukit/store.h"
#include "store/http/message.h"
#include "store/http/side_table.h"

namespace npukit::store::http {

class Routes {
 public:
  // Unless `token` is empty, the routes that show keys or change state want it.
  explicit Routes(std::string token) : token_(std::move(token)) {}

  // Any number of threads may call it.
  Reply answer(const Request& request, Store& store);

 private:
  const std::string token_;
  SideTable side_table_;
};

}  // namespace npukit::store::http
