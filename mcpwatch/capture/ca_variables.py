"""The variables that name private CAs. They stand apart so that `wrap` need not import an HTTP client."""

# Each client reads some of these. The bridge cannot tell which client started it, so it reads them all.
CA_VARIABLES = (
    "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
)
