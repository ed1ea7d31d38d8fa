"""Finds Java, Kafka, Redis and Prometheus, fetching what the machine lacks into the user's cache."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamer"
KAFKA_VERSION = "4.4.0"
OLDEST_JAVA = 17

_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>streamer</groupId><artifactId>testbed</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
"""
_CONDA_PACKAGES = {"mvn": "maven", "redis-server": "redis-server", "valkey-server": "valkey-server"}
_DEBIAN_PACKAGES = {"prometheus": "prometheus", "promtool": "prometheus"}  # conda-forge's has no promtool.
_OTHER_NAMES = {"chromium": ("chromium-browser", "google-chrome")}
_SYSTEM_TRUST_STORES = (Path("/etc/ssl/certs/java/cacerts"), Path("/etc/pki/java/cacerts"))


class Unavailable(Exception):
    """A program is not on this machine and could not be fetched."""


def program(name: str) -> Path:
    """`name` from PATH, or else from the cache."""
    if found := next(filter(None, map(shutil.which, (name, *_OTHER_NAMES.get(name, ())))), None):
        return Path(found)
    if name in _CONDA_PACKAGES:
        return _conda_package(_CONDA_PACKAGES[name]) / "bin" / name
    if name in _DEBIAN_PACKAGES and shutil.which("apt-get"):
        return _debian_package(_DEBIAN_PACKAGES[name]) / "usr" / "bin" / name
    raise Unavailable(f"{name} is not on PATH")


@cache
def java() -> Path:
    if found := shutil.which("java"):
        banner = subprocess.run([found, "-version"], capture_output=True, text=True).stderr
        if (version := re.search(r'version "(\d+)', banner)) and int(version[1]) >= OLDEST_JAVA:
            return Path(found)
    return _conda_package("openjdk", f">={OLDEST_JAVA},<22") / "bin" / "java"


@cache
def kafka_jars() -> Path:
    with _fetching(f"kafka-{KAFKA_VERSION}") as (folder, needed):
        if needed:
            (folder / "pom.xml").write_text(_POM)
            command = [program("mvn"), "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
            _run(command, folder, "Kafka", _maven_environment())
    return folder / "jars"


def _maven_environment() -> dict[str, str]:
    if not java().is_relative_to(CACHE):
        return dict(os.environ)
    # A fetched Java has a trust store of its own, which lacks the certificate of a proxy that inspects TLS.
    trust = [f"-Djavax.net.ssl.trustStore={store}" for store in _SYSTEM_TRUST_STORES if store.exists()]
    options = " ".join([*trust, os.environ.get("MAVEN_OPTS", "")])
    return {**os.environ, "JAVA_HOME": str(java().resolve().parents[1]), "MAVEN_OPTS": options}


def _conda_package(package: str, version: str = "") -> Path:
    import rattler

    async def install(folder: Path) -> None:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [package + version], virtual_packages=machine)
        await rattler.install(records, folder, show_progress=False)

    with _fetching(package) as (folder, needed):
        if needed:
            try:
                # In a thread, since the caller's may be running a loop.
                with ThreadPoolExecutor() as pool:
                    pool.submit(asyncio.run, install(folder)).result()
            except Exception as error:  # Rattler's errors have no common base.
                raise Unavailable(f"Could not fetch {package} from conda-forge: {error}") from error
    return folder


def _debian_package(package: str) -> Path:
    """Unpacked, not installed: that needs no root, and starts no system service."""
    with _fetching(package) as (folder, needed):
        if needed:
            (folder / "apt" / "partial").mkdir(parents=True)
            apt = ["apt-get", "-qq", f"-oDir::State::Lists={folder / 'apt'}", f"-oDir::Cache={folder / 'apt'}"]
            _run([*apt, "update"], folder, package)
            _run([*apt, "download", package], folder, package)
            _run(["dpkg", "--extract", *folder.glob("*.deb"), folder], folder, package)
            shutil.rmtree(folder / "apt")
    return folder


def _run(command: list[str | Path], folder: Path, goal: str, environment: dict[str, str] | None = None) -> None:
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise Unavailable(f"Could not fetch {goal}: {(result.stdout + result.stderr).strip()[:500]}")


@contextmanager
def locked(name: str) -> Iterator[None]:
    """One process at a time."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _fetching(name: str) -> Iterator[tuple[Path, bool]]:
    """A folder in the cache, and whether it has yet to be filled. An interrupted fetch starts again."""
    folder = CACHE / name
    finished = folder / ".fetched"
    with locked(name):
        if needed := not finished.exists():
            print(f"Fetching {name} into {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        yield folder, needed
        finished.touch()
