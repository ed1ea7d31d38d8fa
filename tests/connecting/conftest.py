"""A certificate authority, and one broker with a listener for each way to connect."""

import json
import re
from base64 import urlsafe_b64encode
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis
import trustme
from confluent_kafka.admin import AclBinding, AclBindingFilter
from cryptography.hazmat.primitives import serialization

from testbed.kafka import Kafka
from testbed.process import free_port, wait_for
from testbed.topics import Topics

JAAS = "org.apache.kafka.common.security"
PASSWORD = "s3cret: {#/@"


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    authority = trustme.CA()
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client", common_name="alice")
    key = serialization.load_pem_private_key(client.private_key_pem.bytes(), None)
    server_key = serialization.load_pem_private_key(server.private_key_pem.bytes(), None)
    as_pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    contents = {
        "ca": authority.cert_pem.bytes(),
        "other_ca": trustme.CA().cert_pem.bytes(),
        "server": server_key.private_bytes(*as_pkcs8, serialization.NoEncryption()) + server.cert_chain_pems[0].bytes(),
        "cert": client.cert_chain_pems[0].bytes(),
        "key": client.private_key_pem.bytes(),
        "locked_key": key.private_bytes(*as_pkcs8, serialization.BestAvailableEncryption(b"unlock")),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return SimpleNamespace(**{name: str(folder / name) for name in contents})


@pytest.fixture(scope="session")
def secure_kafka(kafka_installed, pki, tmp_path_factory):
    """Its plain listener is the administrator's. `alice` may do anything, and `bob` what a test grants him."""
    listeners = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT"}
    plain = f'{JAAS}.plain.PlainLoginModule required user_alice="{PASSWORD}" user_bob="{PASSWORD}";'
    scram = f"{JAAS}.scram.ScramLoginModule required;"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": pki.server,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": pki.ca,
        "ssl.principal.mapping.rules": "RULE:.*CN=([^,]+).*/$1/",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl.plain.sasl.jaas.config": plain,
        "listener.name.sasl.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.sasl.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.sasl.oauthbearer.sasl.jaas.config": (
            f'{JAAS}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        ),
        "listener.name.sasl.oauthbearer.connections.max.reauth.ms": 3000,
        "listener.name.clear.sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.clear.scram-sha-512.sasl.jaas.config": scram,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:alice",
    }
    users = [f"--add-scram=SCRAM-SHA-{bits}=[name=alice,password={PASSWORD}]" for bits in (256, 512)]
    with Kafka(tmp_path_factory.mktemp("secure"), 1, properties, listeners=listeners, format_arguments=users) as kafka:
        kafka.topics = Topics(kafka.address)
        yield kafka


@pytest.fixture
def password():
    return PASSWORD


@pytest.fixture
def login(secure_kafka, pki):
    """`login("PLAIN")`: settings for the listener that has SASL over TLS."""
    return lambda mechanism, user="alice": {
        "kafka.bootstrap_servers": f"127.0.0.1:{secure_kafka.ports['SASL']}",
        "kafka.tls.ca_file": pki.ca,
        "kafka.sasl.mechanism": mechanism,
        "kafka.sasl.username": user,
        "kafka.sasl.password": PASSWORD,
    }


@pytest.fixture
def token():
    """`token("alice")`: an unsigned one, which is the kind that a broker with no identity provider accepts."""

    def issue(user):
        parts = {"alg": "none"}, {"sub": user, "iat": 1_600_000_000, "exp": 4_000_000_000}
        return "".join(urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)

    return issue


@pytest.fixture
def redis_cluster(private_redis):
    """Three masters."""
    buses = [free_port() for _ in range(3)]
    nodes = [private_redis(["cluster-enabled yes", f"cluster-port {bus}"]) for bus in buses]
    for node, slots in zip(nodes, [(0, 5460), (5461, 10922), (10923, 16383)], strict=True):
        with redis.Redis("127.0.0.1", node.port) as client:
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
    for node in nodes:
        node.wait_for_log("Cluster state changed: ok")
    return nodes


@pytest.fixture
def redis_rights():
    """The commands that the manual tells users to allow."""
    manual = (Path(__file__).parents[2] / "docs" / "connecting.md").read_text()
    return re.search(r"^ACL SETUSER .*? (\+.*)$", manual, re.MULTILINE)[1]


@pytest.fixture
def grant(secure_kafka):
    """`grant(("TOPIC", "readings", "READ"), ...)`: lets bob do that to what has a name that begins so."""

    def allow(*rights):
        admin = secure_kafka.topics.admin
        acls = [
            AclBinding(kind, prefix, "PREFIXED", "User:bob", "*", action, "ALLOW") for kind, prefix, action in rights
        ]
        for creation in admin.create_acls(acls).values():
            creation.result()
        everything = AclBindingFilter("ANY", None, "ANY", None, None, "ANY", "ANY")
        wait_for(lambda: set(acls) <= set(admin.describe_acls(everything).result()))

    return allow
