#include "serve/token.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <strings.h>

#include <algorithm>
#include <cstdlib>

#include "serve/config.h"

namespace strop::serve {
namespace {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::array<unsigned char, SHA256_DIGEST_LENGTH> digest_of(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest = {};
  if (SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data()) == nullptr)
    refuse(Status::kInternal, "SHA-256 is not available");
  return digest;
}

}  // namespace

std::string read_token(const std::string& file, const char* variable) {
  const char* value = std::getenv(variable);
  if (file.empty() && value == nullptr) return {};
  const std::string text = file.empty() ? value : read_text(file);
  const std::string_view token = trimmed(text);
  if (token.empty() || std::ranges::any_of(token, [](char c) { return c <= ' ' || c > '~'; })) {
    fail("{} must hold the token and nothing else, in ASCII and without spaces", file.empty() ? variable : file);
  }
  return std::string(token);
}

Token::Token(const ServerOptions& options) {
  const std::string token = read_token(options.token_file, kTokenVariable);
  if (!token.empty()) digest_ = digest_of(token);
}

bool Token::admits(std::string_view authorization) const {
  constexpr std::string_view kScheme = "Bearer ";
  if (!digest_) return true;
  if (authorization.size() < kScheme.size() || strncasecmp(authorization.data(), kScheme.data(), kScheme.size()) != 0)
    return false;
  const auto given = digest_of(trimmed(authorization.substr(kScheme.size())));
  return CRYPTO_memcmp(given.data(), digest_->data(), given.size()) == 0;
}

}  // namespace strop::serve
