#pragma once

#include <functional>
#include <string>

#include "base/json.h"
#include "io/files.h"

namespace strop {

/// A kind of JSON file that Strop writes and reads back.
struct StoredFormat {
  Json header() const {
    return {{"format", fmt::format("strop.{}", name)}, {"version", version}, {"strop_version", kVersion}};
  }

  /// Checks the header and calls `take`. Any fault becomes an error that names the file.
  void read(const std::string& path, const std::function<void(const Json&)>& take) const {
    const SharedBytes file = map_file(path);
    try {
      const Json json = parse_json(file.view);
      if (!json.contains("format") || json["format"] != header()["format"]) fail("it is another kind of file");
      if (json.at("version") != version)
        fail("it is of version {}, but this Strop reads version {}", json["version"].dump(), version);
      take(json);
    } catch (const Json::exception& error) {
      fail("cannot use '{}' as a {}: it is malformed ({})", path, name, error.what());
    } catch (const Error& error) {
      fail("cannot use '{}' as a {}: {}", path, name, error.what());
    }
  }

  std::string_view name;
  int version;
};

}  // namespace strop
