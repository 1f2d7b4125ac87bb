// What each request is answered with. The forms are those of MemCache's meta service.
#pragma once

#include "npukit/store.h"
#include "store/http/guard.h"
#include "store/http/message.h"
#include "store/http/side_table.h"

namespace npukit::store::http {

class Routes {
 public:
  explicit Routes(Guard guard) : guard_(std::move(guard)) {}

  // Any number of threads may call it.
  Reply answer(const Request& request, Store& store);

 private:
  const Guard guard_;
  SideTable side_table_;
};

}  // namespace npukit::store::http
