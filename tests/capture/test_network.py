"""Private CAs and proxies, through the bridge."""

import json
import select
import socket
import socketserver
import threading

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from mcpwatch.capture.network import proxy_for
from tests.support.loopback import dead_url, response, result, rpc, self_signed
from tests.support.systems import trusts_a_private_ca


@pytest.fixture
def ping(mcpwatch):
    return lambda url: json.loads(mcpwatch("tee", "--url", url, input=rpc("ping").decode()).stdout)


@pytest.fixture
def private(scripted, tmp_path):
    """A server whose certificate only `ca.pem` vouches for."""
    pem = self_signed(tmp_path / "server.pem")
    (tmp_path / "ca.pem").write_bytes(
        x509.load_pem_x509_certificate(pem.read_bytes()).public_bytes(Encoding.PEM)
    )
    return scripted(lambda _: response(result()), certificate=pem)


class Tunnel(socketserver.StreamRequestHandler):
    """Speaks SOCKS5 or CONNECT, and reaches loopback only."""

    rbufsize = 0

    def handle(self):
        if self.rfile.read(1) == b"\5":
            self.connection.recv(100)
            self.wfile.write(b"\5\0")
            port = int.from_bytes(self.connection.recv(300)[-2:])
            self.wfile.write(b"\5\0\0\1" + bytes(6))
        else:
            port = int(self.rfile.readline().split()[1].rpartition(b":")[2])
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.server.ports.append(port)
        with socket.create_connection(("127.0.0.1", port)) as upstream:
            other = {upstream: self.connection, self.connection: upstream}
            while piece := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(piece)


@pytest.fixture
def tunnel():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.ports, server.daemon_threads = [], True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "variable",
    ["NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"],
)
@trusts_a_private_ca
def test_a_private_ca_is_trusted_beside_a_broken_one(variable, private, ping, monkeypatch):
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", "missing.pem")
    monkeypatch.setenv("SSL_CERT_FILE", __file__)
    monkeypatch.setenv(variable, "ca.pem")
    assert ping(private.url) == json.loads(result())


@trusts_a_private_ca
def test_the_listening_proxy_trusts_a_private_ca(private, proxy, monkeypatch):
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", "ca.pem")
    assert httpx2.post(proxy(private.url).url, content=rpc("ping")).content == result()


@pytest.mark.parametrize(
    ("variable", "scheme"),
    [
        ("ALL_PROXY", "socks5://"),
        ("all_proxy", "socks://"),
        ("https_proxy", "socks5h://"),
        ("HTTPS_PROXY", ""),
    ],
)
@trusts_a_private_ca
def test_a_proxy_is_used(variable, scheme, private, tunnel, ping, monkeypatch):
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", "ca.pem")
    monkeypatch.setenv(variable, f"{scheme}127.0.0.1:{tunnel.server_address[1]}")
    assert ping(private.url) == json.loads(result())
    assert tunnel.ports == [private.server_port]


@pytest.mark.parametrize(("scheme", "words"), [("socks5", "refused through the proxy"), ("socks4", "socks5")])
def test_an_unusable_proxy_is_named_unless_the_server_is_exempt(scheme, words, scripted, ping, monkeypatch):
    upstream = scripted(lambda _: response(result()))
    monkeypatch.setenv("ALL_PROXY", dead_url().replace("http://", f"{scheme}://me:hunter2@"))
    message = ping(upstream.url)["error"]["message"]
    assert words in message and "hunter2" not in message
    assert not upstream.seen
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert ping(upstream.url) == json.loads(result())


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_direct"),
    [
        ("*", "a.test", True),
        ("x.test, A.test", "api.a.test", True),
        ("x.test .a.test", "a.test", True),
        ("*.a.test", "api.a.test", True),
        ("a.test", "data.test", False),
        ("a.test:443", "a.test", True),
        ("a.test:8443", "a.test", False),
        ("https://a.test/mcp", "a.test", True),
        ("127.0.0.0/8", "127.1.2.3", True),
        ("127.0.0.0/24", "127.1.2.3", False),
        ("::1", "[::1]", True),
        ("[::1]:443", "[::1]", True),
    ],
)
def test_no_proxy_forms(no_proxy, host, is_direct, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(httpx2.URL(f"https://{host}/mcp")) == (None if is_direct else "http://127.0.0.1:1")
