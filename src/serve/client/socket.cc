#include "serve/client/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace strop::serve {
namespace {

int connect_to(const Address& address, double timeout_seconds) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    fail("cannot find the host '{}': {}", address.host, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(found, freeaddrinfo);
  const auto microseconds = static_cast<int64_t>(timeout_seconds * 1e6);
  const timeval timeout{microseconds / 1'000'000, microseconds % 1'000'000};
  const int on = 1;
  int error = 0;
  for (; found != nullptr; found = found->ai_next) {
    const int descriptor = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor >= 0 && setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
        setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
        setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
        connect(descriptor, found->ai_addr, found->ai_addrlen) == 0) {
      return descriptor;
    }
    error = errno == EINPROGRESS ? ETIMEDOUT : errno;
    close(descriptor);
  }
  fail("cannot connect to {}: {}", address.authority(), std::strerror(error));
}

const char* tls_error() {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "the server did not answer";
}

}  // namespace

Socket::Socket(const Destination& destination)
    : descriptor_(connect_to(destination.address, destination.timeout_seconds)),
      timeout_seconds_(destination.timeout_seconds) {
  bio_.reset(BIO_new_socket(descriptor_, BIO_CLOSE), BIO_free_all);
  if (destination.address.tls) start_tls(destination);
}

void Socket::start_tls(const Destination& destination) {
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  if (destination.ca_file.empty()) {
    SSL_CTX_set_default_verify_paths(context.get());
  } else if (SSL_CTX_load_verify_file(context.get(), destination.ca_file.c_str()) != 1) {
    fail("cannot read certificates from '{}': {}", destination.ca_file, tls_error());
  }
  BIO_up_ref(bio_.get());
  bio_.reset(BIO_push(BIO_new_ssl(context.get(), 1), bio_.get()), BIO_free_all);
  SSL* tls = nullptr;
  BIO_get_ssl(bio_.get(), &tls);
  const char* const host = destination.address.host.c_str();
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host) != 1) {
    SSL_set1_host(tls, host);
    SSL_set_tlsext_host_name(tls, host);
  }
  if (BIO_do_handshake(bio_.get()) == 1) return;
  const std::string authority = destination.address.authority();
  if (const auto verdict = SSL_get_verify_result(tls); verdict != X509_V_OK) {
    fail("the certificate of {} is not trusted: {} (--ca names the authorities to trust)", authority,
         X509_verify_cert_error_string(verdict));
  }
  fail("cannot start TLS with {}: {}", authority, tls_error());
}

void Socket::check_timeout() const {
  if (BIO_should_retry(bio_.get()) != 0 && errno != EINTR) fail("no answer within {} s", timeout_seconds_);
}

bool Socket::send(std::string_view bytes) {
  while (!bytes.empty()) {
    size_t count = 0;
    if (BIO_write_ex(bio_.get(), bytes.data(), bytes.size(), &count) != 1) {
      check_timeout();
      if (BIO_should_retry(bio_.get()) == 0) return false;
    }
    bytes.remove_prefix(count);
  }
  return true;
}

size_t Socket::receive(std::span<char> buffer) {
  size_t count = 0;
  while (BIO_read_ex(bio_.get(), buffer.data(), buffer.size(), &count) != 1 && BIO_should_retry(bio_.get()) != 0) {
    check_timeout();
  }
  return count;
}

bool Socket::has_input() const {
  pollfd wanted{descriptor_, POLLIN};
  return poll(&wanted, 1, 0) > 0;
}

}  // namespace strop::serve
