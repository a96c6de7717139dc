#include "serve/client/address.h"

#include <re2/re2.h>

#include <cctype>
#include <charconv>

#include "base/error.h"

namespace strop::serve {
namespace {

std::string escaped(std::string_view segment) {
  std::string text;
  for (const unsigned char c : segment) {
    const bool plain = std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
    text += plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return text;
}

std::string unescaped(std::string_view segment) {
  std::string text;
  for (size_t i = 0; i < segment.size(); ++i) {
    unsigned char c = segment[i];
    if (c == '%') {
      const char* const digits = segment.data() + i + 1;
      if (i + 2 >= segment.size() || std::from_chars(digits, digits + 2, c, 16).ptr != digits + 2) {
        fail("the URL has a % without two hexadecimal digits after it");
      }
      i += 2;
    }
    text += static_cast<char>(c);
  }
  return text;
}

}  // namespace

Address Address::parse(std::string_view url) {
  static const RE2 form(R"((?:(http|grpc)(s?)://)?(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?)"
                        R"(((?:/[\w.~%-]+)*?)(?:/v2(?:/models/([^/?#]+)(?:/versions/([^/?#]+))?(?:/infer)?)?)?/?)");
  // What precedes it may be a password, so the URL is not shown.
  if (url.find('@') != std::string_view::npos) fail("a URL cannot hold a user's name: give a token with --token-file");
  std::string scheme, secure, ipv6, name, port;
  Address address;
  if (!RE2::FullMatch({url.data(), url.size()}, form, &scheme, &secure, &ipv6, &name, &port, &address.prefix,
                      &address.model, &address.version)) {
    fail("'{}' is not a URL such as http://localhost:8000, with http, https, grpc or grpcs", url);
  }
  address.grpc = scheme == "grpc";
  address.tls = !secure.empty();
  address.host = ipv6 + name;
  address.port = !port.empty() ? std::stoi(port) : address.tls ? 443 : 80;
  if (address.port < 1 || address.port > 65535) fail("{} is not a port", address.port);
  if (address.grpc && !address.prefix.empty()) fail("a gRPC URL cannot have the path '{}'", address.prefix);
  address.model = unescaped(address.model);
  address.version = unescaped(address.version);
  return address;
}

std::string Address::authority() const {
  return (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" + std::to_string(port);
}

std::string Address::url() const {
  return fmt::format("{}{}://{}{}", grpc ? "grpc" : "http", tls ? "s" : "", authority(), prefix);
}

std::string Address::model_path() const {
  return prefix + "/v2/models/" + escaped(model) + (version.empty() ? "" : "/versions/" + escaped(version));
}

}  // namespace strop::serve
