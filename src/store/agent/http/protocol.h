// cpp-httplib speaks HTTP/1.1 on connections that we accept, because its own server has no limit on
// a request's size or duration, shares its port, and leaves its sockets to child processes.
#pragma once

#include <functional>
#include <memory>

#include "store/agent/http/connection.h"
#include "store/agent/http/message.h"

namespace npukit::store::http {

class Protocol {
 public:
  using Handler = std::function<Reply(const Request&)>;

  explicit Protocol(Handler handler);
  ~Protocol();

  // Reads one request and writes its reply. Any number of threads may call it.
  void answer(HttpConnection& connection);

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace npukit::store::http
