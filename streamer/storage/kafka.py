"""The one place that knows how to reach Kafka."""

import asyncio
import functools
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiokafka.client
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from streamer.errors import StreamerError
from streamer.settings.servers import KafkaConnection, KafkaTls, read_secret
from streamer.storage.oauth import TokenProvider

KAFKA_ERRORS = (KafkaError, OSError)
"""What an outage raises. Time-outs are among them."""

_CONNECT_TIMEOUT = 10

# aiokafka lets the broker create each topic that a client asks about, and has no option against that. A mistyped
# or deleted input would come back empty.
aiokafka.client.MetadataRequest = functools.partial(MetadataRequest, allow_auto_topic_creation=False)


class KafkaUnreachable(StreamerError):
    """No broker could be reached or logged in to. That may pass."""


def client_options(kafka: KafkaConnection) -> dict[str, Any]:
    """The keyword arguments that every consumer, producer and admin client starts from."""
    sasl = kafka.sasl
    options: dict[str, Any] = {"bootstrap_servers": list(kafka.bootstrap_servers), "client_id": "streamer"}
    options["security_protocol"] = ("SASL_" if sasl.mechanism else "") + ("SSL" if kafka.uses_tls else "PLAINTEXT")
    if kafka.uses_tls:
        options["ssl_context"] = _tls_context(kafka.tls)
    if sasl.mechanism == "OAUTHBEARER":
        options |= {"sasl_mechanism": sasl.mechanism, "sasl_oauth_token_provider": TokenProvider(sasl)}
    elif sasl.mechanism:
        options["sasl_mechanism"] = sasl.mechanism
        options |= {"sasl_plain_username": sasl.username, "sasl_plain_password": sasl.read_password()}
    return options


@asynccontextmanager
async def connect_admin(kafka: KafkaConnection) -> AsyncIterator[AIOKafkaAdminClient]:
    """A started admin client. Raises KafkaUnreachable with the cause and the remedy."""
    options = client_options(kafka)
    admin = AIOKafkaAdminClient(**options, request_timeout_ms=_CONNECT_TIMEOUT * 1000)
    try:
        with suppress(*KAFKA_ERRORS, ValueError):
            await admin.start()
        # aiokafka overlooks a refused bearer token, and takes the empty answer that follows for a cluster.
        if not admin._client.cluster.brokers():
            raise KafkaUnreachable(await _diagnose(kafka, options))
        yield admin
    finally:
        await admin.close()


async def _diagnose(kafka: KafkaConnection, options: dict[str, Any]) -> str:
    """Connect once more by hand, because aiokafka's bootstrap logs the cause and raises none."""
    host, port, _ = collect_hosts(options["bootstrap_servers"], randomize=False)[0]
    security = {name: value for name, value in options.items() if name != "bootstrap_servers"}
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT):
            (await create_conn(host, port, **security)).close()
        cause, remedy = "it names no broker", "It may be starting, or want a login that kafka.sasl does not give."
    except (*KAFKA_ERRORS, ValueError) as error:
        cause = str(error).rstrip(".") or ("no answer" if isinstance(error, TimeoutError) else "connection closed")
        remedy = _remedy(kafka, error)
    return f"Cannot reach Kafka at {host}:{port} ({cause}). {remedy}"


def _remedy(kafka: KafkaConnection, error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "Set kafka.tls.ca_file to the CA that signed its certificate, and use a host name that it lists."
    if "Sasl" in type(error).__name__ or isinstance(error, ValueError):
        return "Check kafka.sasl: the mechanism and the credentials."
    if isinstance(error, KafkaError | ssl.SSLError | ConnectionResetError | ConnectionAbortedError):
        if kafka.uses_tls:
            return "It may want a client certificate (kafka.tls.cert_file), or no TLS (kafka.tls.enabled: false)."
        return "It may want TLS (kafka.tls.enabled) or a login (kafka.sasl)."
    return "Check that it is running, and kafka.bootstrap_servers."


def _tls_context(tls: KafkaTls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file)
        if tls.cert_file:
            # With no password at all, OpenSSL would ask for one on the terminal.
            password = read_secret(tls.key_password, tls.key_password_file) or ""
            context.load_cert_chain(tls.cert_file, tls.key_file, password)
    except OSError as error:
        raise StreamerError(
            f"Cannot load the files in kafka.tls ({error}). They must be PEM, the key must be the certificate's, "
            "and an encrypted key needs kafka.tls.key_password."
        ) from None
    return context
