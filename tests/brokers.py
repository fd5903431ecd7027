"""Real Mosquitto on loopback, and waiting for things to happen."""

import getpass
import ipaddress
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tmsrd.demo.ports import free_port

PATIENCE_S = 120  # only a failing test waits this long


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def mosquitto(program, folder, port, settings="allow_anonymous true"):
    """`settings` follow the listener on `port`, and may add others."""
    config = folder / "mosquitto.conf"
    config.write_text(
        f"per_listener_settings true\nuser {getpass.getuser()}\nlog_dest none\nlistener {port} 127.0.0.1\n{settings}\n"
    )
    with subprocess.Popen([program("mosquitto"), "-c", config]) as broker:
        try:
            wait_until(lambda: broker.poll() is not None or is_listening(port))
            assert broker.poll() is None
            yield broker
        finally:
            broker.kill()


class Mosquitto:
    """A broker that can be stopped and started again on the same port. `with` starts it.

    `passwords` maps users to passwords. With `client_certificates`, a certificate's name is the user. `acl` is the
    text of an ACL file, and `settings` more lines of mosquitto.conf. `persistent` keeps sessions over a restart.
    """

    def __init__(
        self, program, folder, *, tls=False, client_certificates=False, passwords=None, acl=None, settings="",
        persistent=False,
    ):  # fmt: skip
        self._program, self._running = program, ExitStack()
        self.port, self.passwords = free_port(), passwords or {}
        self.tls, self._client_certificates = tls or client_certificates, client_certificates
        self.url = f"{'mqtts' if self.tls else 'mqtt'}://127.0.0.1:{self.port}"
        self.folder = folder = folder / f"mosquitto-{self.port}"
        folder.mkdir()
        lines = [f"allow_anonymous {'false' if passwords else 'true'}"]
        if self.tls:
            self._authority = write_certificate(folder, "ca")
            write_certificate(folder, "broker", self._authority)
            lines += [f"cafile {folder}/ca.pem", f"certfile {folder}/broker.pem", f"keyfile {folder}/broker.key"]
        if client_certificates:
            lines += ["require_certificate true", "use_identity_as_username true"]
        if passwords:
            (folder / "passwords").write_text("".join(f"{user}:{word}\n" for user, word in passwords.items()))
            subprocess.run([program("mosquitto_passwd"), "-U", folder / "passwords"], check=True)
            lines.append(f"password_file {folder}/passwords")
        if acl is not None:
            (folder / "acl").write_text(acl)
            lines.append(f"acl_file {folder}/acl")
        if persistent:
            lines += ["persistence true", f"persistence_location {folder}/"]
        self.settings = "\n".join([*lines, settings])

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.process = self._running.enter_context(mosquitto(self._program, self.folder, self.port, self.settings))

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE_S)
        self.kill()

    def kill(self):
        self._running.close()

    def restart(self):
        self.stop()
        self.start()

    def set_acl(self, acl):
        """Takes effect soon, with no client disconnected."""
        (self.folder / "acl").write_text(acl)
        self.process.send_signal(signal.SIGHUP)

    def section(self, user=None):
        """The keys of a BrokerSection that reach this broker as `user`, fit for JSON or YAML."""
        keys = {"url": self.url} | ({"ca_file": f"{self.folder}/ca.pem"} if self.tls else {})
        if user and self._client_certificates:
            if not (self.folder / f"{user}.pem").exists():
                write_certificate(self.folder, user, self._authority)
            keys |= {"cert_file": f"{self.folder}/{user}.pem", "key_file": f"{self.folder}/{user}.key"}
        elif user:
            keys |= {"username": user} | ({"password": self.passwords[user]} if self.passwords else {})
        return keys


def write_certificate(folder, name, authority=None, key_password=None):
    """Writes NAME.pem and NAME.key, for 127.0.0.1. With no `authority` it is one, to give to later calls."""
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    signer, issuer = authority or (key, subject)
    now, serial, pem = datetime.now(UTC), x509.random_serial_number(), serialization.Encoding.PEM
    certificate = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), serial, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .add_extension(x509.BasicConstraints(authority is None, None), True)
        .add_extension(x509.KeyUsage(True, *[False] * 4, authority is None, *[False] * 3), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
        .sign(signer, hashes.SHA256())
    )
    lock = (
        serialization.BestAvailableEncryption(key_password.encode()) if key_password else serialization.NoEncryption()
    )
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, lock))
    return key, subject


def topics_until(messages, last):
    """The messages of a subscription up to the first whose topic ends with `last`."""
    taken = [messages.get(timeout=PATIENCE_S)]
    while not taken[-1].topic.endswith(last):
        taken.append(messages.get(timeout=PATIENCE_S))
    return taken
