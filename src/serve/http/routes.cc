#include "serve/http/routes.h"

#include <algorithm>
#include <charconv>

#include "serve/http/documents.h"
#include "serve/http/inference.h"
#include "serve/http/json_reader.h"
#include "serve/statistics.h"

namespace strop::serve {
namespace {

using Action = Route::Action;

struct Pattern {
  std::string_view method;
  /// `M` stands for a model's name and `V` for a version.
  std::string_view path;
  Action action;
};

constexpr Pattern kPatterns[] = {
    {"POST", "v2/models/M/infer", Action::kInfer},
    {"POST", "v2/models/M/versions/V/infer", Action::kInfer},
    {"GET", "v2/health/live", Action::kLive},
    {"GET", "v2/health/ready", Action::kReady},
    {"GET", "v2", Action::kServer},
    {"GET", "metrics", Action::kMetrics},
    {"GET", "v2/models/stats", Action::kStats},
    {"GET", "v2/models/M", Action::kModel},
    {"GET", "v2/models/M/versions/V", Action::kModel},
    {"GET", "v2/models/M/ready", Action::kModelReady},
    {"GET", "v2/models/M/versions/V/ready", Action::kModelReady},
    {"GET", "v2/models/M/config", Action::kConfig},
    {"GET", "v2/models/M/versions/V/config", Action::kConfig},
    {"GET", "v2/models/M/stats", Action::kStats},
    {"GET", "v2/models/M/versions/V/stats", Action::kStats},
    {"POST", "v2/repository/index", Action::kIndex},
    {"POST", "v2/repository/models/M/load", Action::kLoad},
    {"POST", "v2/repository/models/M/unload", Action::kUnload},
};

std::string_view next_segment(std::string_view& path) {
  const std::string_view segment = path.substr(0, path.find('/'));
  path.remove_prefix(std::min(segment.size() + 1, path.size()));
  return segment;
}

std::string unescape(std::string_view segment) {
  std::string text;
  for (size_t i = 0; i < segment.size(); ++i) {
    auto byte = static_cast<uint8_t>(segment[i]);
    if (byte == '%') {
      const char* digits = segment.data() + i + 1;
      if (i + 2 >= segment.size() || std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2)
        fail("a '%' in the path must have two hexadecimal digits after it");
      i += 2;
    }
    text += static_cast<char>(byte);
  }
  return text;
}

std::optional<Route> match(const Pattern& pattern, std::string_view path) {
  std::string_view model, version;
  for (std::string_view rest = pattern.path; !rest.empty();) {
    const std::string_view wanted = next_segment(rest);
    const std::string_view given = next_segment(path);
    if (given.empty() || (wanted.size() > 1 && wanted != given)) return std::nullopt;
    if (wanted == "M") model = given;
    if (wanted == "V") version = given;
  }
  if (!path.empty()) return std::nullopt;
  return Route{pattern.action, unescape(model), unescape(version)};
}

/// Calls `member(key, json)` for each member of a body that may be empty.
void read_optional_body(std::string_view body, const std::function<void(const std::string&, JsonReader&)>& member) {
  if (body.empty()) return;
  JsonReader json(body);
  json.object([&](const std::string& key) { member(key, json); });
  json.finish();
}

void check_control_request(const HttpRequest& request) {
  // Any page that is open in a browser can post to loopback.
  if (request.from_browser) refuse(Status::kForbidden, "a web page may not load or unload models");
  read_optional_body(request.body, [](const std::string& key, JsonReader& json) {
    if (key != "parameters") return static_cast<void>(json.skip());
    json.object([&](const std::string& name) {
      check_load_parameter(name);
      json.skip();
    });
  });
}

}  // namespace

HttpResponse error_response(int code, std::string_view message) { return {code, error_json(message)}; }

HttpResponse error_response(const Outcome& outcome) {
  constexpr int kCodes[] = {200, 400, 401, 403, 404, 413, 500, 501, 503};
  HttpResponse response = error_response(kCodes[static_cast<int>(outcome.status)], outcome.error);
  if (outcome.status == Status::kUnauthenticated) response.headers = "WWW-Authenticate: Bearer\r\n";
  if (outcome.status == Status::kUnavailable) response.headers = "Retry-After: 1\r\n";
  return response;
}

std::variant<Route, HttpResponse> Router::admit(const HttpRequest& request) const {
  try {
    std::string_view path = std::string_view(request.target).substr(0, request.target.find('?'));
    if (path.starts_with('/')) path.remove_prefix(1);
    for (const Pattern& pattern : kPatterns) {
      std::optional<Route> route = match(pattern, path);
      if (!route) continue;
      if (route->action != Action::kLive && route->action != Action::kReady) server_.authorize(request.authorization);
      if (pattern.method == (request.method == "HEAD" ? "GET" : request.method)) return std::move(*route);
      HttpResponse response = error_response(405, fmt::format("this path takes {}", pattern.method));
      response.headers = fmt::format("Allow: {}\r\n", pattern.method);
      return response;
    }
    server_.authorize(request.authorization);
    refuse(Status::kNotFound, "this server does not have '/{:.200}'", path);
  } catch (...) {
    return error_response(current_failure());
  }
}

void Router::infer(const Route& route, HttpRequest http, const Respond& respond) {
  std::vector<Reservation> held;
  DecodedInference decoded = decode_inference(http, [&](uint64_t bytes) { held.push_back(server_.reserve(bytes)); });
  held.push_back(std::move(http.body_owner));
  decoded.request.model = route.model;
  decoded.request.version = route.version;
  decoded.request.abandoned = std::move(http.abandoned);
  server_.infer(std::move(decoded.request), [respond, form = std::move(decoded.form),
                                             held = std::move(held)](const InferResponse& response) mutable {
    held.clear();
    HttpResponse encoded;
    try {
      encoded = response.outcome.ok() ? encode_inference(response, form) : error_response(response.outcome);
    } catch (...) {
      encoded = error_response(current_failure());
    }
    respond(std::move(encoded));
  });
}

std::string Router::metrics() const {
  std::string text = server_.metrics() + metric_header("strop_http_connections", "gauge", "Open connections");
  text += fmt::format("strop_http_connections {}\n", connections.load());
  text += metric_header("strop_http_responses_total", "counter", "Responses by status, on any path");
  for (size_t code = 0; code < responses_.size(); ++code) {
    if (const uint64_t count = responses_[code]; count > 0)
      text += fmt::format("strop_http_responses_total{{code=\"{}\"}} {}\n", code, count);
  }
  return text;
}

HttpResponse Router::answer(const Route& route, const HttpRequest& request) const {
  switch (route.action) {
    case Action::kReady:
      if (!server_.ready()) refuse(Status::kUnavailable, "the server is loading its models, or shutting down");
      return {.body = R"({"ready":true})"};
    case Action::kModelReady:
      if (server_.ready(route.model, route.version)) return {.body = R"({"ready":true})"};
      server_.describe(route.model, route.version);  // It refuses with the cause.
      refuse(Status::kUnavailable, "the server is shutting down");
    case Action::kServer:
      return {.body = server_json()};
    case Action::kMetrics:
      return {.body = metrics(), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
    case Action::kModel:
      return {.body = metadata_json(server_.describe(route.model, route.version))};
    case Action::kConfig:
      return {.body = config_json(server_.describe(route.model, route.version))};
    case Action::kStats:
      return {.body = statistics_json(server_.statistics(route.model, route.version))};
    case Action::kIndex: {
      bool only_ready = false;
      read_optional_body(request.body, [&](const std::string& key, JsonReader& json) {
        if (key != "ready") return static_cast<void>(json.skip());
        only_ready = json.boolean();
      });
      return {.body = index_json(server_.index(only_ready))};
    }
    default:
      return {.body = R"({"live":true})"};
  }
}

void Router::handle(const Route& route, HttpRequest request, const Respond& respond) {
  HttpResponse response;
  try {
    if (route.action == Action::kInfer) return infer(route, std::move(request), respond);
    if (route.action == Action::kLoad || route.action == Action::kUnload) {
      check_control_request(request);
      const auto done = [respond](const Outcome& outcome) {
        respond(outcome.ok() ? HttpResponse{.body = "{}"} : error_response(outcome));
      };
      return route.action == Action::kLoad ? server_.load(route.model, done) : server_.unload(route.model, done);
    }
    response = answer(route, request);
  } catch (...) {
    response = error_response(current_failure());
  }
  respond(std::move(response));
}

}  // namespace strop::serve
